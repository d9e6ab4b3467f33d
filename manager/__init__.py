"""The service, and all that touches the world."""
