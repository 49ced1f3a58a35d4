description: Five optimizers at their default settings on P1, from "Descending through a Crowded Valley".

# Only these five of the published runs share the problem's first draw of Q. Each published
# figure is a single run, and ours is a mean of ten, so a tolerance is three standard deviations
# of one run (AMSGrad's: 0.04, Adam's and Nadam's: 0.07, Adagrad's: 0.08, RMSProp's: 0.29).
extends: deepobs_quadratic.yaml
train: {eval_every: 70}
optimizers:
  momentum: null
  sgd: null
  adam: {learning_rate: 1e-3}
  nadam: {type: nadamw, learning_rate: 1e-3, eps: 1e-7}
  adagrad: {learning_rate: 1e-2, initial_accumulator_value: 0.1}
  rmsprop: {learning_rate: 1e-3, decay: 0.9, eps: 1e-10}
  amsgrad: {learning_rate: 1e-2}
target: null

expect:
  - optimizer: adam
    value: 106.64
    tolerance: 0.21
    source: &logs "Schmidt, Schneider and Hennig, arXiv:2007.01547; one-shot logs"
  - {optimizer: nadam, value: 106.60, tolerance: 0.21, source: *logs}
  - {optimizer: adagrad, value: 112.12, tolerance: 0.24, source: *logs}
  - {optimizer: rmsprop, value: 100.60, tolerance: 0.87, source: *logs}
  - {optimizer: amsgrad, value: 88.86, tolerance: 0.12, source: *logs}
