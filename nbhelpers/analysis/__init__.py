"""Scores and intervals from saved predictions. Nothing here needs torch."""
