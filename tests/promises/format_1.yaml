data: {type: digits}
model: {type: mlp, hidden: []}
train: {steps: 10, batch_size: 16, eval_every: 5}
optimizers:
  adamw: {learning_rate: {log_uniform: [1e-2, 1e-1]}}
  sgd: {learning_rate: {grid: [0.1, 1e38]}}
tune: {trials: 2}
seeds: 2
