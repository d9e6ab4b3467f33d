"""The `ridge` command."""
