# 16 runs: 14 trials and the winner on two fresh seeds. baselines/torch_cnn.py does the same work.
data: {type: cifar10}
model: {type: cnn}
train: {steps: 400, batch_size: 64, eval_every: 200, eval_examples: 1000, schedule: cosine}
optimizers:
  adamw: {learning_rate: {log_uniform: [1e-3, 1e-2]}, weight_decay: 0.1}
tune: {trials: 14}
seeds: 2
