description: AdamW, Muon and SOAP on a small Llama, each with two rates searched. Works offline.

data: {type: prose}
model: {type: llama, layers: 2, width: 48, heads: 4, kv_heads: 2, context: 32, tie_embeddings: false}
train:
  steps: 400
  batch_size: 16
  eval_every: 50
  eval_examples: 256
  schedule: {type: cosine, warmup: 10%, end: 0.1}
  clip: {global_norm: 1.0}
optimizers:
  adamw: {learning_rate: auto, outer_rate_scale: auto, b2: 0.95, weight_decay: 0.1}
  muon: {learning_rate: auto, adam_learning_rate: auto, weight_decay: 0.1}
  soap: {learning_rate: auto, outer_rate_scale: auto, weight_decay: 0.1}
