"""Rules that run in the writer's own transaction: hooks on a session, and prohibitions."""
