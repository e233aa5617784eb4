"""The channel flow of Yamamoto et al. (2021): its benchmark, real turbulence, and a wave of known speed."""
