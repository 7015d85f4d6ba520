"""The operators of the graph. They know nothing of threads or strategies."""
