"""Which runs a recipe needs, what identifies them, and which are missing."""
