"""Intervals and tests, from a few sums. Nothing here imports more than polars."""
