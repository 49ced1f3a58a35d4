"""`optbench show`."""

from optbench.cli.run import RecipeArgument, SetOption, WithOption


def command(
    recipe: RecipeArgument, additions: WithOption = None, overrides: SetOption = None
) -> None:
    """Print a recipe fully resolved, as YAML that runs."""
    from optbench.recipe.additions import load_with

    print(load_with(recipe, additions or (), overrides or ()).to_yaml(), end="")
