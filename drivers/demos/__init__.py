"""One short script for each idea. Run one with ``python -m drivers.demos.NAME``; each says how."""
