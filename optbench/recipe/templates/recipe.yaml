# A small study to start from. It needs no network.
#
#   optbench run my_recipe.yaml --dry-run   checks it, and shows the plan
#   optbench run my_recipe.yaml             tunes, trains and compares
#   optbench show my_recipe.yaml            prints it with every default filled in

# `optbench list` shows the data sets and models, with their arguments.
# Any `type` may be your own code instead, as in `my_model.py:MyModel`.
data: {type: digits}
model: {type: mlp, hidden: [32]}

# Every optimizer gets the same batches and clipping, and tunes its own warm-up and decay.
train:
  steps: 100
  batch_size: 32
  schedule: auto
  clip: {global_norm: 1.0}

# An optimizer with no `learning_rate` gets the standard search, which needs no ranges.
# A setting that you state, such as `b1: 0.95`, is not searched.
optimizers:
  adamw: {}  # the first is the baseline
  MyOptimizer: {type: my_optimizer.py:MyOptimizer}
  # muon: {}

# Each search's winner is trained again on this many fresh seeds, and those are compared.
seeds: 5
