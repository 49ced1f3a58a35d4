description: Four unlike workloads with eight tuned baselines. Add yours with --with. Works offline.

# The finished runs of the optimizers below, which `make baselines` wrote. They are not trained again.
tuned_baselines: baselines/suite

train:
  schedule: auto
  clip: {global_norm: 1.0}

workloads:
  llama:
    data: {type: prose}
    model: {type: llama, layers: 2, width: 32, heads: 2, context: 32, tie_embeddings: false}
    train:
      steps: 400
      batch_size: 16
      eval_examples: 256
      # AdamW is at its best with a warm-up of a few steps, which a search from 10 % seldom finds.
      schedule: {type: auto, warmup: {auto: 1%}}
    optimizers:
      # That dip is so narrow that the search's smooth surface can lead out of it again.
      adamw: {schedule: {warmup: {auto: 1%, within: [0, 1.5%]}}}
      # It has that dip too, but is better still with a long warm-up.
      schedule_free_adamw: {schedule: {warmup: {auto: 50%}}}
  cnn:
    data: {type: mnist5k, size: 14, crop: 3}
    model: {type: cnn, channels: [16, 32], hidden: [32]}
    train: {steps: 200, batch_size: 96}
  vit:
    data: {type: mnist5k, crop: 2}
    model: {type: vit, layers: 2, width: 32, heads: 2, patch: 7, mlp_width: 64}
    train: {steps: 200, batch_size: 64}
  # Six layers without norms or residual connections, which makes it badly conditioned.
  autoencoder:
    data: {type: mnist5k, size: 14, target: image}
    model: {type: mlp, hidden: [96, 48, 24, 48, 96]}
    loss: squared_error
    train: {steps: 400, batch_size: 128}

# Each has the standard search, as an optimizer that is added with --with has.
optimizers:
  adamw: {}
  sgd: {}
  lion: {}
  schedule_free_adamw: {}
  muon: {}
  soap: {}
  sophia_h: {}
  sophia_g: {}

# Most searches stop far sooner. This lets nearly all of the rest converge.
tune: {trials: 96}

# Final runs cost little beside a search, and many rivals need more than the usual five.
seeds: 10
