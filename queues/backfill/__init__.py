"""The ways to serve one line of waiting jobs, written once over the availability interface."""
