"""Runs one key's overlapping windows in parallel despite consumption (Mayer et al., SPECTRE)."""
