"""Lets `flax.nnx` be imported under a JAX that is newer than Flax expects.

NNX, up to Flax 0.12.12, imports a private table of pytree types, which JAX 0.12.2 has dropped. Pip
installs that pair by default. NNX only asks whether a type is in the table, and JAX has a public
function for that. Delete this module once optbench requires a Flax that has been fixed.
"""

import sys
from typing import Any


class _PytreeTypes:
    def __contains__(self, kind: type) -> bool:
        import jax

        return bool(jax.tree_util.is_tree_node(kind))


def allow() -> None:
    """Give JAX the table that NNX imports, unless it has one."""
    try:
        from jax._src import tree_util
    except ImportError:
        return  # a Flax that works with such a JAX does not look for the table there
    vars(tree_util).setdefault("_registry", _PytreeTypes())


class _BeforeNnx:
    """A finder of modules that finds none. Python asks it just before NNX is first imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == "flax.nnx":
            allow()


def allow_when_imported() -> None:
    """Have `allow` called when anything imports NNX. This does not itself import JAX."""
    sys.meta_path.insert(0, _BeforeNnx())
