"""A file per model library. Each turns that library's modules into a `Network`."""
