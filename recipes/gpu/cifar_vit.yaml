description: A 6.3M-parameter ViT on CIFAR-10 for 200 epochs, against rivals. Never run by us.

# `adam` has the settings of omihub777/ViT-CIFAR, whose README gives 90.92 %. That run also has
# AutoAugment and a class token, which this one lacks, so expect less.
data: {type: cifar10, crop: 4, flip: true}
model: {type: vit, layers: 7, width: 384, heads: 12, patch: 4, mlp_width: 384}
loss: {type: cross_entropy, label_smoothing: 0.1}
train:
  epochs: 200
  batch_size: 128
  eval_every: 2%
  precision: bfloat16
  schedule: {type: cosine, warmup: 2.5%, end: 0.01}
  clip: {global_norm: 1.0}

optimizers:
  adam: {learning_rate: 1e-3, l2: 5e-5, clip: none}
  adamw:
    learning_rate: {log_uniform: [2e-4, 5e-3]}
    weight_decay: {log_uniform: [1e-2, 1]}
  lion:
    learning_rate: {log_uniform: [3e-5, 1e-3]}
    weight_decay: {log_uniform: [3e-2, 3]}
  muon:
    learning_rate: {log_uniform: [1e-3, 5e-2]}
    adam_learning_rate: {log_uniform: [2e-4, 5e-3]}
    weight_decay: {log_uniform: [1e-3, 0.3]}
baseline: adamw
metric: val_accuracy
tune: {trials: 12}
