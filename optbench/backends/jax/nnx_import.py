"""Lets `flax.nnx` be imported under a JAX that is newer than Flax expects.

NNX, up to Flax 0.12.12, imports a private table of pytree types, which JAX 0.12.2 has dropped. Pip
installs that pair by default. NNX only asks whether a type is in the table, and JAX has a public
function for that.
"""

import jax
from jax._src import tree_util


class _PytreeTypes:
    def __contains__(self, kind: type) -> bool:
        return bool(jax.tree_util.is_tree_node(kind))


def allow() -> None:
    vars(tree_util).setdefault("_registry", _PytreeTypes())
