"""The backends, and which of them takes a recipe."""

from collections.abc import Callable

from optbench.backends.interface import Backend
from optbench.backends.jax.backend import JaxBackend
from optbench.recipe.resolved import Recipe

# The first that accepts a recipe gets it. JAX accepts any, and so comes last.
BACKENDS: list[type[Backend]] = [JaxBackend]


def register(kind: type[Backend]) -> None:
    """Offer recipes to this backend before the others."""
    if kind not in BACKENDS:
        BACKENDS.insert(0, kind)


def backend_for(recipe: Recipe, before_import: Callable[[], None] = lambda: None) -> Backend:
    """A new backend for one command. Making it imports neither JAX nor any plug-in."""
    kind = next(kind for kind in BACKENDS if kind.accepts(recipe))
    return kind(before_import)
