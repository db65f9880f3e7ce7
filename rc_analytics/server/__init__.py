"""`rca serve`: a thin HTTP shell over the run store."""
