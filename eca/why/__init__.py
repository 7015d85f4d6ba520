"""`eca why`: explains why a rule fired for a key or did not, from its plan and the history.

Nothing here decides what a pattern means. The key's events are replayed by the engine, through
the parts of the rule and through variants of them, and the differences are put into words.
"""
