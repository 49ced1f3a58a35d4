"""Data sets and their batches, in NumPy alone. `registry.SOURCES` lists the sources."""
