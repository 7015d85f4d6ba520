"""Runs the conditions and actions of stored firings.

`dispatcher` claims due firings, `pool` gives each a thread, and `executor` runs it in the
transaction that marks it done.
"""
