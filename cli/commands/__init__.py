"""One module for each `ridge` command, imported only when that command runs."""
