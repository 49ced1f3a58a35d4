description: Schedule-free SGD, AdamW and Sophia, each beside its cosine twin. Works offline.

data: {type: mnist1d}
model: {type: mlp, hidden: [128, 128]}
train:
  steps: 1500
  batch_size: 64
  eval_every: 100
  # The schedule-free family takes only the warm-up, and is evaluated at its averaged weights.
  schedule: {type: cosine, warmup: 5%}
  clip: {global_norm: 1.0}

optimizers:
  adamw:
    learning_rate: {log_uniform: [3e-3, 1e-1]}
    weight_decay: 0.3
  schedule_free_adamw:
    learning_rate: {log_uniform: [2e-2, 7e-1]}
    weight_decay: 0.3
  sgd:
    learning_rate: {log_uniform: [4e-2, 1.2]}
    momentum: 0.9
    l2: 2e-3
  schedule_free_sgd:
    learning_rate: {log_uniform: [2, 60]}
    l2: 2e-3
  sophia_h:
    learning_rate: {log_uniform: [8e-4, 1.2e-2]}
    gamma: {log_uniform: [0.003, 30]}
    weight_decay: 0.3
  schedule_free_sophia:
    learning_rate: {log_uniform: [8e-3, 1.2e-1]}
    gamma: {log_uniform: [0.001, 3]}
    weight_decay: 0.3
metric: val_accuracy
tune: {trials: 8}
seeds: 5
