description: AdamW, Sophia-H, Sophia-G and Muon on a small GPT. Works offline.

data: {type: prose}
model: {type: gpt, layers: 2, width: 64, heads: 2, context: 32}
train:
  steps: 400
  batch_size: 16
  eval_every: 50
  eval_examples: 256
  schedule: {type: cosine, warmup: 10%, end: 0.1}
  clip: {global_norm: 1.0}
optimizers:
  adamw:
    learning_rate: {log_uniform: [1e-3, 3e-2]}
    b2: 0.95
    weight_decay: 0.1
  sophia_h:
    learning_rate: {log_uniform: [3e-4, 1e-2]}
    gamma: {log_uniform: [0.01, 100]}
    weight_decay: 0.1
  sophia_g:
    learning_rate: {log_uniform: [3e-4, 1e-2]}
    rho: {log_uniform: [0.01, 100]}
    weight_decay: 0.1
  muon:
    learning_rate: {log_uniform: [3e-3, 1e-1]}
    adam_learning_rate: {log_uniform: [1e-3, 3e-2]}
    weight_decay: 0.1
tune: {trials: 8}
seeds: 5
