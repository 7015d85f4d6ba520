"""The operators, one to a file. They know nothing of threads."""
