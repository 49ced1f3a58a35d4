"""What makes two optimizers' settings, or the costs of their steps, the same."""

from typing import Any

from optbench.common import credentials
from optbench.recipe.schema import OptimizerSettings
from optbench.recipe.spaces import substitute, tunable_floats
from optbench.store.ids import content_id


def stated(settings: OptimizerSettings, identity: str) -> dict[str, Any]:
    """The settings that differ from their defaults, with the backend's identity as the type."""
    return {**settings.model_dump(exclude_defaults=True), "type": identity}


def hashed_settings(settings: OptimizerSettings, identity: str) -> dict[str, Any]:
    """An optimizer's settings as they enter an id, which is without their secrets.

    Ids are shared, and a guess of a secret could be tested against one that hashed it.
    """
    hidden: dict[str, Any] = credentials.IN_USE.hidden(stated(settings, identity))
    return hidden


def cost_id(task_id: str, settings: dict[str, Any]) -> str:
    """Equal for runs whose steps cost the same, because they differ only in real numbers."""
    without_numbers = substitute(settings, dict.fromkeys(tunable_floats(settings)))
    return content_id(task_id, without_numbers)
