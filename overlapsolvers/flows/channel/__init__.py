"""Direct simulation of turbulent channel flow."""
