"""The neural models: readers, bodies and heads."""
