description: "Sophia's 2-D claim: far fewer steps to the minimum than gradient or sign descent."

# The function is that of the paper's Figure 2. The start and the rates are ours, so this tests
# a claim; the expected counts come from a separate NumPy calculation, which the tests repeat.
data: {type: sophia_toy.py:data}
model: {type: sophia_toy.py:Point}
loss: {type: sophia_toy.py:loss}
train: {steps: 1000, batch_size: 1, eval_every: 1}

optimizers:
  # The largest rate that does not overshoot in the sharp direction, whose curvature is 68.8.
  gradient_descent: {type: sgd, learning_rate: 0.0145348837}
  sign_descent: {type: optax:sign_sgd, learning_rate: 0.1}
  # The figure's method, which uses the curvature at the current point.
  sophia_simplified: {type: sophia_toy.py:clipped_newton, learning_rate: 1}
  # The built-in with its averages off. Its curvature is a step old, and with that it
  # oscillates at rates of 0.8 and 1.
  sophia_h:
    learning_rate: 0.5
    b1: 0
    b2: 0
    gamma: 1
    eps: 1e-12
    update_interval: 1
target: 1e-3
seeds: 1  # the Hessian is diagonal, so no probe changes anything

expect:
  - &cell
    optimizer: sophia_simplified
    statistic: steps_to_target
    value: 4
    tolerance: 0
    claim: true
    source: Liu et al., arXiv:2305.14342, Figure 2; counts by NumPy
  - {<<: *cell, optimizer: sophia_h, value: 11}
  - {<<: *cell, optimizer: gradient_descent, value: 307}
  - {<<: *cell, optimizer: sign_descent, statistic: reached, value: 0}
