"""Live detection: the leader reads the history, runs the rules, and stores their firings."""
