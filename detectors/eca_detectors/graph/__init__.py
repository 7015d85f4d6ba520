"""From a plan to the operators that run it."""
