"""Other tools' logs, a file per format."""
