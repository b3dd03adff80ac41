"""Long clinical document classification."""
