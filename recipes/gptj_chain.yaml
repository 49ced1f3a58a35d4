description: GPT-J's optimizer chain and GPT-3's schedule, each part ablated. Works offline.

data: {type: prose}
model: {type: gpt, layers: 2, width: 48, heads: 2, context: 32, bias: true, tie_embeddings: false}
train:
  steps: 280
  eval_every: 40
  eval_examples: 256
  # Four micro-batches are averaged before the clip, as if they were one batch.
  batch_size: 16
  accumulate: 4
  clip: {global_norm: 1.0}
  # Warm-up, a cosine down to a tenth of the peak, then flat for the last 40 steps.
  schedule: {type: cosine, warmup: 20, decay_steps: 220, end: 0.1}

optimizers:
  # Decay reaches the matrices and embeddings; norms and biases are exempt by default.
  gptj:
    type: adamw
    learning_rate: {log_uniform: [2e-3, 6e-2]}
    b1: 0.9
    b2: 0.999
    weight_decay: 0.1
  no_clip: {like: gptj, clip: none}
  no_decay: {like: gptj, weight_decay: 0}
tune: {trials: 5}
seeds: 5
