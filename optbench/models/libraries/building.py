"""From a recipe's model type and keys to a `Network`."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from optbench.models.libraries.linen import FLAX_FIELDS, Linen
from optbench.models.libraries.network import Network
from optbench.recipe.arguments import SettingError, bind, parameters


def build_network(
    model: Callable[..., Any], arguments: Mapping[str, Any], offered: Mapping[str, Any]
) -> Network:
    """`offered` are the data's sizes, of which the model gets those that it names."""
    named = parameters(model)
    given = {name: value for name, value in offered.items() if name in named and value}
    module = model(**bind(model, {**given, **arguments}, FLAX_FIELDS))
    if not isinstance(module, nn.Module):
        message = f"expected a Flax linen module, got {type(module).__name__}"
        raise SettingError(message, "subclass flax.linen.Module", "type")
    return Linen(module)
