"""Expressions as typed programs, which run over a block of rows at a time."""
