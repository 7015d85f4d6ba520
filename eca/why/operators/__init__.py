"""Explains each kind of operator. `nodes` has the dispatch, and is the place to start."""
