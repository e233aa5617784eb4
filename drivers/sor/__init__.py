"""Red-black SOR with a dedicated communication core: the experiments of Soga et al. (2020)."""
