"""The manager's side of a runner, be it on this machine or in a container."""
