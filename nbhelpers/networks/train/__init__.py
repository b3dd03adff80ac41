"""Training a network. loop.py is the one loop."""
