description: Do Muon, SOAP and Sophia keep their places once they pay for their steps? Works offline.

extends: llama_lm.yaml
optimizers:
  sophia_h: {learning_rate: auto, outer_rate_scale: auto, gamma: auto, weight_decay: 0.1}
train: {eval_every: 10%}
vary:
  train: [{steps: 400}, {seconds: 1.5}]
