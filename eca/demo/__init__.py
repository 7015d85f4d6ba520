"""`eca demo`: a small shop, its rules, and a tour that drives it."""
