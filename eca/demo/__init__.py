"""`eca demo`: a small shop, its rules, and a tour that runs them."""
