"""The results folder: ids, atomic writes, checkpoints and readers."""
