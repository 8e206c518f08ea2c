"""NNX does not import with every JAX, and doctest collection would try it."""

collect_ignore = ["nnx_runs.py"]
