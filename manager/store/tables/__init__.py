"""One module of tables for each subject."""
