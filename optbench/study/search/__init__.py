"""Tuning: pure functions from a space and the trials so far to more trials, or the winners."""
