"""Low-Mach flow of a gas whose density follows its temperature. ``thermal.py`` has the equations and the time step."""
