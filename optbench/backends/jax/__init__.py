"""A run is optbench's own training loop. No other package imports JAX, Flax or optax."""
