"""The update chain that every optimizer shares, and the built-in optimizers."""
