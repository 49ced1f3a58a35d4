description: Adam against LAMB, Noam against linear decay, and layer-wise rates. Works offline.

# BERT's and ERNIE's optimizer set-ups, on a next-character model.
data: {type: prose}
model: {type: gpt, layers: 3, width: 32, heads: 2, context: 32, bias: true, tie_embeddings: false}
train:
  steps: 300
  batch_size: 16
  eval_every: 50
  eval_examples: 256
  clip: {global_norm: 1.0}
  # BERT's triangle. ERNIE's, whose decay line starts at step 0, is `linear_from_zero`.
  schedule: {type: linear, warmup: 10%}

# Norms and biases are exempt from decay by their role, whatever their names.
optimizers:
  adam:
    learning_rate: {log_uniform: [3e-3, 1e-1]}
    eps: 1e-6
    weight_decay: 0.01
  adam_noam: {like: adam, schedule: {type: noam, warmup: 10%}}
  # Layer l of L trains at 0.8^(L - l) of the rate, and the embeddings at 0.8^(L + 1).
  adam_layerwise: {like: adam, layer_decay: 0.8}
  lamb:
    learning_rate: {log_uniform: [1e-2, 3e-1]}
    weight_decay: 0.01
  lamb_noam: {like: lamb, schedule: {type: noam, warmup: 10%}}
tune: {trials: 5}
seeds: 3
