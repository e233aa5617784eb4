"""Fourier transforms: local plans, and the six-step transform of one long vector."""
