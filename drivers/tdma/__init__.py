"""Distributed TDMA on a channel flow's pressure systems: the experiments of Yamamoto et al. (2021)."""
