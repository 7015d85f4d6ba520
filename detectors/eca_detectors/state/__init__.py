"""The shapes in which operators keep their state."""
