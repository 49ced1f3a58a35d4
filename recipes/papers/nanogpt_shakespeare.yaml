description: nanoGPT's CPU run on tiny Shakespeare. Needs a 1 MB download.

# The published 1.88 is one seed on 20 random batches. Here the whole validation split is scored,
# on which the original's final model gives 1.898.
data: {type: tiny_shakespeare}
model: {type: gpt, layers: 4, width: 128, heads: 4, context: 64, activation: gelu_exact}
train:
  steps: 2000
  batch_size: 12
  order: random
  eval_every: 1000
  # The original warms up as t/101, which is one step ahead of this.
  schedule: {type: cosine, warmup: 100, end: 0.1}
  clip: {global_norm: 1.0}
optimizers:
  adamw: {learning_rate: 1e-3, b2: 0.99, weight_decay: 0.1}
seeds: [1337]

expect:
  - {optimizer: adamw, value: 1.88, tolerance: 0.04, source: "karpathy/nanoGPT, README"}
  - {optimizer: adamw, statistic: parameters, value: 804096, tolerance: 0, source: "karpathy/nanoGPT, model.py"}
