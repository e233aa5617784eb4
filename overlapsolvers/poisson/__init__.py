"""Direct solvers of Poisson's equation, made of transforms and tridiagonal solves."""
