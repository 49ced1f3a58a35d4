"""A run is optbench's own training loop. No other package imports JAX, Flax or optax."""

from optbench.backends.jax import nnx_import

# Any plug-in may import NNX, even one that gives data and is loaded before JAX is.
nnx_import.allow_when_imported()
