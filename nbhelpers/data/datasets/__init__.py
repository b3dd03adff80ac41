"""The named datasets, a module each."""
