"""Finding, fetching and opening the files that hold data."""
