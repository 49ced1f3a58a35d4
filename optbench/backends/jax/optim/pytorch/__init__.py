"""PyTorch's optimizers, on gradients from JAX. Imported only when a recipe names one."""
