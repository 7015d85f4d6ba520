"""The rule language as users write it: immutable patterns and expressions, not yet checked."""
