"""Whether this machine is set up well, and whether a dedicated core pays on it."""
