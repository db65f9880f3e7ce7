"""Questions about evidence: which runs compare, and what changed between them."""
