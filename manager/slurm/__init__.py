"""What the manager does for Slurm's scripts: partitions, tasks and the `SLURM_*` variables.

`hostlist`, `shape` and `variables` serve the commands too, so they import next to nothing.
"""
