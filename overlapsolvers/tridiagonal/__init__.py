"""Batches of tridiagonal systems along a distributed axis."""
