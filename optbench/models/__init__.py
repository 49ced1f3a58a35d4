"""The built-in models and losses, and what the runner needs to know of any model."""

from optbench.models import nnx_import

# Here, since every command imports this package before it runs a plug-in.
nnx_import.allow()
