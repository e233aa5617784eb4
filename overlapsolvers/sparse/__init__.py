"""Distributed sparse matrices."""
