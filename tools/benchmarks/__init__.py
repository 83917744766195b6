"""The suites of tools/benchmark.py. Each has a `run(options)` that prints its table."""
