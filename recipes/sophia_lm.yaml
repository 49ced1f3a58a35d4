description: AdamW, Sophia-H, Sophia-G and Muon on a small GPT. Works offline.

# English prose, as characters. It is installed with optbench.
data: {type: prose}
# At this size a tied output layer can stall at letter frequencies, whatever the optimizer.
model: {type: gpt, layers: 2, width: 48, heads: 2, context: 32, bias: true, tie_embeddings: false}
train:
  steps: 400
  batch_size: 16
  eval_every: 50
  eval_examples: 256
  schedule: {type: cosine, warmup: 10%, end: 0.1}
  clip: {global_norm: 1.0}

# Each range surrounds the best region of a wider search. Muon has a second rate for what is not a
# hidden matrix, so every optimizer searches two rates.
optimizers:
  adamw:
    learning_rate: {log_uniform: [3e-3, 3e-2]}
    outer_rate_scale: {log_uniform: [1.5, 15]}
    b2: 0.95
    weight_decay: 0.1
  # At the published gamma and rho (0.01, 0.04) so short a run clips nearly every element.
  sophia_h:
    learning_rate: {log_uniform: [2e-3, 1.5e-2]}
    outer_rate_scale: {log_uniform: [1, 10]}
    gamma: {log_uniform: [30, 1000]}
    weight_decay: 0.1
  sophia_g:
    learning_rate: {log_uniform: [8e-4, 4e-3]}
    outer_rate_scale: {log_uniform: [3, 30]}
    rho: {log_uniform: [0.1, 2]}
    weight_decay: 0.1
  muon:
    learning_rate: {log_uniform: [1e-2, 1.2e-1]}
    adam_learning_rate: {log_uniform: [6e-3, 1e-1]}
    weight_decay: 0.1

tune: {trials: 8}
seeds: 5
