description: DeepOBS's noisy quadratic (P1), three tuned optimizers on ten seeds.

# DeepOBS's test rows are the validation split here. Nothing is selected on them.
data: {type: quadratic}
model: {type: quadratic.py:Point}
loss: {type: quadratic.py:loss}
train:
  epochs: 100
  batch_size: 128
  # Its documentation does not say so, but the logs match only if one order is replayed.
  # Reshuffling each epoch moves momentum from first place to last.
  order: shuffle_once
  eval_every: 7       # an epoch
  eval_examples: 896  # DeepOBS drops the last, partial batch of the 1,000

# The published winners of a sweep in steps of 10^0.2.
optimizers:
  momentum: {type: sgd, learning_rate: 0.00251188643, momentum: 0.99}
  adam: {learning_rate: 0.0398107171}
  sgd: {learning_rate: 0.0158489319}
target: 87.70315464772136
seeds: [42, 43, 44, 45, 46, 47, 48, 49, 50, 51]

# Tolerances are about three standard errors of the difference between two ten-seed means.
expect:
  - {optimizer: momentum, value: 87.05, tolerance: 0.05, source: &board "DeepOBS leaderboard, P1"}
  - {optimizer: adam, value: 87.11, tolerance: 0.06, source: *board}
  - {optimizer: sgd, value: 87.40, tolerance: 0.25, source: *board}
  - &speed
    optimizer: momentum
    statistic: mean_steps_to_target
    unit: epochs
    value: 70.5
    tolerance: 3
    source: *board
  - {<<: *speed, optimizer: adam, value: 39.9, tolerance: 1.5}
  - {<<: *speed, optimizer: sgd, value: 51.1, tolerance: 24}
