"""Seven-point operators, and red-black SOR."""
