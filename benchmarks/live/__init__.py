"""The parts of `benchmarks.database`. Each has its `rules`, and a `run(stage, settings)`."""
