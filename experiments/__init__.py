"""Studies and benchmarks. They use only the public API."""
