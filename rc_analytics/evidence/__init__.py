"""The Evidence object, its ranking and its native format."""
