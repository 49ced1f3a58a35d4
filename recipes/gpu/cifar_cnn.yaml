description: ResNet-18 on CIFAR-10 for 200 epochs, with uniform and separate decay. Never run by us.

# `sgd` has the optimizer settings of kuangliu/pytorch-cifar. Its README gives 93.02 % for this
# model, a figure that may be older than those settings. Unlike this recipe, that script:
# - trains on all 50,000 images, partial batch included, and keeps its best epoch on the test split;
# - starts from PyTorch's uniform weights, whose variance in convolutions is a sixth of ours;
# - divides pixels by about 0.20, and not by their deviation of about 0.25;
# - changes the rate once an epoch, and not at every step.
data: {type: cifar10, crop: 4, flip: true}
model: {type: resnet, blocks: [2, 2, 2, 2], width: 64}
train:
  epochs: 200
  batch_size: 128
  eval_every: 2%
  schedule: {type: cosine}

optimizers:
  sgd:
    learning_rate: 0.1
    momentum: 0.9
    groups: [{match: "*", l2: 5e-4}]  # as in PyTorch, norms and biases too
  sgd_uniform:
    type: sgd
    learning_rate: {log_uniform: [0.03, 0.3]}
    momentum: 0.9
    l2: {log_uniform: [1e-4, 3e-3]}
  sgd_split:
    like: sgd_uniform
    l2: null
    groups:
      - {match: conv, l2: {log_uniform: [1e-4, 3e-3]}}
      - {match: head, l2: {log_uniform: [1e-5, 3e-2]}}
  adamw:
    learning_rate: {log_uniform: [3e-4, 1e-2]}
    weight_decay: {log_uniform: [1e-2, 1]}
baseline: sgd_uniform
metric: val_accuracy
tune: {trials: 12}
