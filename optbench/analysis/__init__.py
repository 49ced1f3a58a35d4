"""Statistics, the fairness audit, time to target and scores: run sets in, data out."""
