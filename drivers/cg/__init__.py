"""Overlap and cache conflicts in a finite-volume CG, after Nakajima's lecture; and CG on your own matrix."""
