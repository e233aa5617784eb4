"""Our solvers beside the fastest alternatives: ``python -m benchmarks``."""
