"""The one writer: it gathers events, asks the core, commits, and only then acts."""
