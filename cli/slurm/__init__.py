"""Slurm's commands, as a translation onto the REST API.

They are called in loops, so nothing here imports `typing`, `dataclasses` or a package from
outside the standard library until it is needed: each of those costs as much as Python's start.
"""
