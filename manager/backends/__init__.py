"""Where jobs run: one small protocol, and its implementations."""
