"""Writing an experiment: from a table, a public corpus, a task in words, or a matrix."""
