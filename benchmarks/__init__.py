"""The benchmarks. docs/benchmarks.md has their figures, methods and commands."""
