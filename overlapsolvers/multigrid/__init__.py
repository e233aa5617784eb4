"""Multigrid on the red-black kernels."""
