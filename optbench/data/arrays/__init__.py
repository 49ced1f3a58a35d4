"""Data that is given or generated as arrays."""
