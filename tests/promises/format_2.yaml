# Stored by the second release: an adaptive search, and a plug-in optimizer.
data: {type: digits}
model: {type: mlp, hidden: []}
train: {steps: 10, batch_size: 16, eval_every: 5}
optimizers:
  sgd: {learning_rate: auto, momentum: 0.0, weight_decay: 0.0}
  mine: {type: format_2.py:halved, learning_rate: {grid: [0.1, 1e38]}}
tune: {trials: 16}
seeds: 2
