# 16 runs: 14 trials and the winner on two fresh seeds. baselines/flax_sweep.py does the same work.
data: {type: tiny_shakespeare}
model: {type: gpt, layers: 2, width: 64, heads: 2, context: 32}
train:
  steps: 600
  batch_size: 16
  order: random
  eval_every: 100
  eval_examples: 256
  schedule: {type: cosine, warmup: 10%, end: 0.1}
  clip: {global_norm: 1.0}
optimizers:
  adamw: {learning_rate: {log_uniform: [1e-3, 3e-2]}, b2: 0.95, weight_decay: 0.1}
tune: {trials: 14}
seeds: 2
