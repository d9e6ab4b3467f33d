"""A pretend cluster of any size, on which jobs take time but nothing is run."""
