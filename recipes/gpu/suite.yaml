name: gpu_suite
description: The suite at a size for one GPU. It has no shipped baselines. Never run by us.

# The first command tunes all eight baselines, and each later --with trains only the newcomer.
# To share that work, name the finished study as another recipe's `tuned_baselines`.
extends: suite
tuned_baselines: null

workloads:
  llama:
    model: {layers: 6, width: 256, heads: 4, context: 256}
    train: {steps: 1000, batch_size: 32, eval_examples: 512}
  # CIFAR-10 is a download of 170 MB.
  cnn:
    data: {type: cifar10, crop: 4, flip: true}
    model: {type: resnet, blocks: [1, 1, 1, 1], width: 32}
    train: {steps: 1500, batch_size: 256}
  vit:
    data: {type: cifar10, crop: 4, flip: true}
    model: {layers: 6, width: 192, heads: 3, patch: 4, mlp_width: 384}
    train: {steps: 1500, batch_size: 256}
  autoencoder:
    data: {size: 28}
    model: {hidden: [1000, 500, 250, 30, 250, 500, 1000]}
    train: {steps: 1000, batch_size: 256}
