"""Ridgeline, Slurm and HyperQueue on this machine, one after another, each claiming 64 cores."""
