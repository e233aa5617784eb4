"""The HPC Challenge Global FFT, tuned and in global view: the experiments of Shimosaka, Murai and Sato."""
