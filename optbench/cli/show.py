"""`optbench show`."""

from optbench.cli.run import RecipeArgument, SetOption


def command(recipe: RecipeArgument, overrides: SetOption = None) -> None:
    """Print a recipe fully resolved, as YAML that runs."""
    from optbench.recipe.load import load_recipe

    print(load_recipe(recipe, overrides or ()).to_yaml(), end="")
