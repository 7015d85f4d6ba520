"""How values, keys and occurrences are represented in 64-bit words."""
