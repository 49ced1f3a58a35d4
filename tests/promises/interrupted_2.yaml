# Stopped by the second release at step 10 of a final run of sophia_h, between two refreshes.
data: {type: digits, crop: 1}
model: {type: mlp, hidden: [8], dropout: 0.2}
train: {steps: 20, batch_size: 16, eval_every: 5, schedule: {type: cosine, warmup: 10%}}
optimizers:
  adamw: {learning_rate: {grid: [0.003, 0.03]}, eps: 1e-3, weight_decay: 0.1}
  sophia_h: {learning_rate: 0.03, gamma: 1000, eps: 0.01, update_interval: 7}
seeds: 2
