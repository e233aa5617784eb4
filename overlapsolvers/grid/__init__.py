"""Stretched Cartesian grids: their axes, their sides, boundary conditions, and the second difference.

Nothing here communicates, so no call is collective.
"""
