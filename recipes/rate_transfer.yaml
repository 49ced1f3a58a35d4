description: Does a narrow GPT's best rate suit one 16 times as wide, with and without μP? Works offline.

data: {type: prose}
model: {type: gpt, layers: 2, heads: 2, context: 32, bias: true, tie_embeddings: false}
train:
  steps: 400
  batch_size: 8
  eval_every: 25%
  eval_examples: 256
  schedule: {type: cosine, warmup: 10%, end: 0.1}
  clip: {global_norm: 1.0}
# A grid tries the same rates at every width, so the curves can be laid over each other.
optimizers:
  adamw:
    learning_rate: {grid: [0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128]}
    b2: 0.95
vary:
  parametrization: [standard, {type: mup, base: {width: 16}}]
  model.width: [16, 64, 256]
seeds: 3
