"""The edges: tabular files, frames, score requests and JSON evidence."""
