"""The built-in models and losses, and what the runner needs to know of any model."""
