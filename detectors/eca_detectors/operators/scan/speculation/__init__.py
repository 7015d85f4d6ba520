"""Runs one key's overlapping windows at once though they consume, after Mayer et al. (SPECTRE)."""
