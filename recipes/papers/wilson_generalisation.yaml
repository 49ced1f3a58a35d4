description: "Wilson et al.'s claim: adaptive methods misclassify where gradient descent does not."

# The construction is the paper's. The sizes and rates are ours, so this tests a claim.
data: {type: wilson.py:data, positives: 55, negatives: 45}
model: {type: wilson.py:Linear}
loss: {type: wilson.py:loss}
train: {steps: 5000, batch_size: 100, order: fixed, eval_every: 250}

# The loss is a mean over 100 examples, so these SGD rates are 2e-3 on the paper's sum.
optimizers:
  gradient_descent: {type: sgd, learning_rate: 0.2}
  heavy_ball: {type: sgd, learning_rate: 0.2, momentum: 0.9}
  adagrad: {learning_rate: 1e-2}
  rmsprop: {learning_rate: 1e-3}
  adam: {learning_rate: 1e-3}
metric: val_accuracy
seeds: 1  # nothing here is random

# Adaptive methods call every unseen example positive, and so get just the 55 positives right.
expect:
  - &cell
    optimizer: gradient_descent
    unit: percent
    value: 100
    tolerance: 0
    claim: true
    source: Wilson et al., arXiv:1705.08292
  - {<<: *cell, optimizer: heavy_ball}
  - {<<: *cell, optimizer: adagrad, value: 55}
  - {<<: *cell, optimizer: rmsprop, value: 55}
  - {<<: *cell, optimizer: adam, value: 55}
