"""Flow codes on the solvers, and what they share: the run loop, checkpoints and snapshots."""
