"""The thermal flow code of Soga et al. (2020): its measurement on a hot jet, and two cavities with known answers."""
