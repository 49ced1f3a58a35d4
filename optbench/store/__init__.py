"""The results folder: typed records, ids, atomic writes, checkpoints and tables."""
