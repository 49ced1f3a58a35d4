description: Clip, Adam, decoupled decay and warm-up + cosine on a CIFAR-10 ViT, against rivals.

# Downloads 170 MB once. Without a network, try --set data.type=digits.
data: {type: cifar10, flip: true}
model: {type: vit, layers: 2, width: 64, heads: 2, patch: 8, mlp_width: 128}
train:
  steps: 600
  batch_size: 64
  eval_every: 150
  eval_examples: 2000
  # Every optimizer gets the same clip and the same schedule.
  clip: {global_norm: 1.0}
  schedule: {type: cosine, warmup: 10%, end: 0.02}

# Muon has a second rate for what is not a hidden matrix, so the others tune one too.
optimizers:
  adamw:
    learning_rate: {log_uniform: [5e-4, 2e-2]}
    outer_rate_scale: {log_uniform: [1, 6]}
    weight_decay: 0.05
  # Lion's steps are all of full size, so it wants a lower rate and, to match, more decay.
  lion:
    learning_rate: {log_uniform: [3e-4, 1e-2]}
    outer_rate_scale: {log_uniform: [1, 6]}
    weight_decay: 0.25
  muon:
    learning_rate: {log_uniform: [2e-3, 4e-2]}
    adam_learning_rate: {log_uniform: [2e-3, 4e-2]}
    weight_decay: 0.05

metric: val_accuracy
tune: {trials: 6}
seeds: 3
