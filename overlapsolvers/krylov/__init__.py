"""Conjugate gradients, for any operator."""
