description: GCN and 8-layer GCNII on Cora, and GCNII's two decays coupled and decoupled.

# One example is the whole graph, so a step is an epoch. The splits differ only in their masks.
data: {type: cora}
train: {batch_size: 1}
seeds: 4
workloads:
  # The authors' code may stop early, by a rule that is left out here.
  gcn:
    model: {type: graph_models.py:GCN}
    roles: {input/kernel: linear}
    train: {steps: 200}
    metric: test_accuracy
    optimizers:
      adam: {learning_rate: 0.01, groups: [{match: input/kernel, l2: 5e-4}]}
  gcnii:
    model: {type: graph_models.py:GCNII, layers: 8}
    roles: {layers/kernel: conv, input/kernel: linear, input/bias: bias}
    train: {steps: 1500, eval_every: 1, select: best, patience: 100}
    # The authors select on the validation loss. `compare --metric test_accuracy` gives their table.
    metric: test_loss
    optimizers:
      coupled:
        type: adam
        learning_rate: 0.01
        groups: [{match: conv, l2: 0.01}, {match: "*", l2: 5e-4}]
      # The same coefficients, as AdamW would apply them. They were not tuned for it.
      decoupled:
        type: adamw
        learning_rate: 0.01
        groups: [{match: conv, weight_decay: 0.01}, {match: "*", weight_decay: 5e-4}]

# Seeds differ by about 0.6 points, and the published figures are means of many more than four.
expect:
  - &cell
    workload: gcn
    optimizer: adam
    metric: test_accuracy
    unit: percent
    value: 81.5
    tolerance: 0.8
    source: Kipf and Welling, arXiv:1609.02907
  - <<: *cell
    workload: gcnii
    optimizer: coupled
    value: 84.2
    tolerance: 1.2
    source: Chen et al., arXiv:2007.02133, Table 3
