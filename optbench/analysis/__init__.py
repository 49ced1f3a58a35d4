"""Statistics, the fairness audit, time to target and scores: tables in, data out."""
