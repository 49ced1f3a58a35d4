description: Up to which batch size do AdamW and Muon save steps on a small Llama? Works offline.

data: {type: prose}
model: {type: llama, layers: 1, width: 32, heads: 2, context: 32, tie_embeddings: false}
train:
  eval_every: 2%
  eval_examples: 256
  schedule: {type: constant, warmup: 10}
  clip: {global_norm: 1.0}
# Averaged weights stand in for a decay, so a run is as good at any step as if it ended there.
optimizers:
  adamw:
    {learning_rate: auto, outer_rate_scale: auto, b2: 0.95, weight_decay: 0.1, with: {average: 0.95}}
  muon: {learning_rate: auto, adam_learning_rate: auto, weight_decay: 0.1, with: {average: 0.95}}
target: 1.9
# Searches go by the last loss, so each run should end soon after it passes the target.
vary:
  train:
    - {batch_size: 4, steps: 1600}
    - {batch_size: 8, steps: 1000}
    - {batch_size: 16, steps: 600}
    - {batch_size: 32, steps: 400}
    - {batch_size: 64, steps: 300}
    - {batch_size: 128, steps: 250}
seeds: 3
