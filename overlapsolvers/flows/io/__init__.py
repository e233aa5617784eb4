"""The files of a flow: checkpoints, snapshots, and the folder of a run."""
