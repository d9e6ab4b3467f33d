"""What is available, now and later: one interface, for a pool and for shared nodes."""
