"""How honest the verdict is, and how good the search, measured by real training."""
