"""The dashboard: plain files in `static`, which use the same REST API as every other client."""
