lr: 0.03
optimizer: adamw
seed: 1
