"""A study and its runs: asking for one, storing it, and scoring it."""
