"""What the manager keeps on disk."""
