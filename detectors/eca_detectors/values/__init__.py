"""How values, keys and occurrences are held in 64-bit words."""
