"""What the drivers share: options, failing cleanly, timing, and reporting."""
