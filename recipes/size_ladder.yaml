description: Does Muon's speed-up over AdamW grow or shrink with a small Llama's size? Works offline.

data: {type: prose}
model: {type: llama, layers: 1, heads: 2, context: 32, tie_embeddings: false}
train:
  batch_size: 8
  eval_every: 25%
  eval_examples: 512
  schedule: {type: cosine, warmup: 10%, end: 0.1}
  clip: {global_norm: 1.0}
optimizers:
  adamw: {learning_rate: auto, outer_rate_scale: auto, b2: 0.95, weight_decay: 0.1}
  muon: {learning_rate: auto, adam_learning_rate: auto, weight_decay: 0.1}
# A speed-up needs three budgets of each size. Each search starts from its neighbour's winner.
vary:
  model.width: [16, 32, 48]
  train.tokens_per_parameter: [8, 16, 32]
seeds: 5
