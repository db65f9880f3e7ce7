"""A model as the metric: who judges, what they are asked, and their verdicts."""
