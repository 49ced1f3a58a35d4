description: A 6.3M-parameter ViT on CIFAR-10 for 200 epochs, against rivals. Never run by us.

# The sizes, and `adam`'s rate and decay, are those of omihub777/ViT-CIFAR, but this is not its
# run; cifar_vit_faithful.yaml is closer. Besides the differences that are listed there, this recipe:
# - has no AutoAugment;
# - averages over patches, where that model reads a class token;
# - divides attention scores by √32, the size of a head, and not by √384, the width;
# - has one tanh GELU in each MLP, and not an exact one after each of its two layers;
# - starts from Glorot and LeCun weights, zero biases and positions of deviation 1/√384, and not
#   from PyTorch's uniform weights and biases and positions of deviation 1;
# - exempts norms and biases from decay;
# - gives the true class 0.91 when smoothing labels, and not 0.9;
# - finishes its cosine, which there is cut short by the length of the warm-up;
# - computes in bfloat16, and not in float16 with a loss scale.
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
    outer_rate_scale: {log_uniform: [0.5, 5]}
    weight_decay: {log_uniform: [1e-2, 1]}
  lion:
    learning_rate: {log_uniform: [3e-5, 1e-3]}
    outer_rate_scale: {log_uniform: [0.5, 5]}
    weight_decay: {log_uniform: [3e-2, 3]}
  muon:
    learning_rate: {log_uniform: [1e-3, 5e-2]}
    adam_learning_rate: {log_uniform: [2e-4, 5e-3]}
    weight_decay: {log_uniform: [1e-3, 0.3]}
baseline: adamw
metric: val_accuracy
tune: {trials: 12}
