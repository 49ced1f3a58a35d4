"""Errors, warnings, limits and other small things that every package may use."""
