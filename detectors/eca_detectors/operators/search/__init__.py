"""Depth-first probing, one arrival at a time, which prunes dead ends and limits an event's work."""
