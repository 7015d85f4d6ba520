"""Speed, as ratios within one run. docs/benchmarks.md has the figures and how to repeat them."""
