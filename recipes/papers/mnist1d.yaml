description: A linear model, an MLP and a CNN on MNIST-1D, against the authors' notebook.

# The authors' test signals are the validation split here. Nothing is selected on them.
data: {type: mnist1d}
train: {steps: 6000, batch_size: 100, order: fixed, eval_every: 250}
optimizers:
  adam: {learning_rate: 1e-2}
metric: val_accuracy
seeds: 4
workloads:
  linear: {model: {type: mnist1d_models.py:Linear}}
  mlp: {model: {type: mnist1d_models.py:MLP}}
  cnn: {model: {type: mnist1d_models.py:CNN}}

# The authors' own notebook falls short of their README's table, so the notebook is the test.
expect:
  - &cell
    workload: linear
    optimizer: adam
    unit: percent
    value: 31.5
    tolerance: 1.5
    source: greydanus/mnist1d, notebook at step 6,000
    note: their README has 32
  - {<<: *cell, workload: mlp, value: 65.1, tolerance: 4, note: their README has 68}
  - {<<: *cell, workload: cnn, value: 92.3, tolerance: 3, note: their README has 94}
