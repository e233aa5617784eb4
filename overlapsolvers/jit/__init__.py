"""The language of the kernels: how numba compiles and caches them, and the vectors and pointers that they use."""
