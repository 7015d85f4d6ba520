"""A probe's steps for one arrival at a time: it cuts dead ends, and counts each event's work."""
