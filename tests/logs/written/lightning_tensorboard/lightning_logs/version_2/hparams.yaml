lr: 0.5
optimizer: sgd
seed: 0
