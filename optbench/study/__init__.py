"""A recipe's runs: the search, the phases, what is missing, and who executes it."""
