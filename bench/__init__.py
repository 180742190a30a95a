"""Compares Quiesce with its baselines, in short alternating runs."""
