"""Jobs as containers on one Docker engine."""
