"""Jobs as processes on the manager's own machine."""
