"""Who owns what, and moving it."""
