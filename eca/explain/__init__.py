"""Tells people about their rules: what is doubtful in them, and how they will run."""
