"""The data structures in which operators keep their state."""
