description: Separate conv and linear decay against one uniform decay, on a CIFAR-10 CNN.

# Downloads 170 MB once. Without a network, try --set data.type=digits.
data: {type: cifar10}
model: {type: cnn, channels: [16, 32, 64], hidden: [128]}
train:
  steps: 700
  batch_size: 32
  eval_every: 175
  eval_examples: 1000
  schedule: {type: cosine, warmup: 10%}

# Every label gets the same trials, so the separate decays pay for their extra dimension.
optimizers:
  # SGD's decay is the classic coupled one, `l2`.
  sgd:
    learning_rate: {log_uniform: [1e-2, 8e-2]}
    momentum: 0.9
    l2: {log_uniform: [1e-5, 1e-2]}
  sgd_split:
    like: sgd
    l2: null
    groups:
      - {match: conv, l2: {log_uniform: [1e-5, 1e-2]}}
      - {match: [linear, head], l2: {log_uniform: [1e-5, 1e-2]}}
  # AdamW's is decoupled, `weight_decay`.
  adamw:
    learning_rate: {log_uniform: [1e-3, 1e-2]}
    weight_decay: {log_uniform: [1e-3, 1]}
  adamw_split:
    like: adamw
    weight_decay: null
    groups:
      - {match: conv, weight_decay: {log_uniform: [1e-3, 1]}}
      - {match: [linear, head], weight_decay: {log_uniform: [1e-3, 1]}}

metric: val_accuracy
tune: {trials: 5}
seeds: 3
