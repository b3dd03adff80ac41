"""From a file or dataset to a corpus of cleaned, split documents."""
