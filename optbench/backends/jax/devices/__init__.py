"""The hardware: starting JAX, placing a run's arrays, and compiling for them."""
