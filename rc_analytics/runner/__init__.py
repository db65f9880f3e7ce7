"""Running experiments against models."""
