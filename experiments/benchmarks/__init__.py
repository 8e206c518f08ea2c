"""Timings beside peers. Run `python -m experiments.benchmarks`."""
