"""Low-Mach flow of a gas whose density follows its temperature. ``stepping.py`` has the equations and the time step."""
