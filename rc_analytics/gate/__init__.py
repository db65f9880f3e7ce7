"""A written policy, its rules, and the decision that they reach."""
