"""From items and outputs to Evidence."""
