description: fairscale's word-level Transformer in four precisions, with speed and memory. Works offline.

# A CPU emulates 16-bit arithmetic, so expect no gain in speed there; the losses still tell.
data: {type: prose, unit: word, vocab_size: 1000}
model: {type: gpt, style: fairscale, layers: 2, width: 50, mlp_width: 50, heads: 2, context: 32}
train:
  steps: 200
  batch_size: 8
  eval_every: 50
  eval_examples: 128
  clip: {value: 0.05}  # each element, not the norm

optimizers:
  adam: {learning_rate: {log_uniform: [2e-3, 4e-2]}}

workloads:
  float32: {}
  bfloat16: {train: {precision: bfloat16}}
  # float32 master weights. An overflow skips its update, is counted, and shrinks the scale.
  float16:
    train:
      precision: float16
      loss_scale: {initial: 65536, growth_interval: 50, growth_factor: 2, backoff_factor: 0.5}
  # Weights and moments are stored in float16. A plain number is a static scale.
  pure_float16: {train: {precision: pure_float16, loss_scale: 1024}}
tune: {trials: 4}
seeds: 3
