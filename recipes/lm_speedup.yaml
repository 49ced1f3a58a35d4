description: Is Sophia twice as fast as AdamW? The paper's question, at CPU size. Works offline.

# Reading a speed-up from the middle of the baseline's curve flatters the rival, because the
# baseline's rate has not decayed yet. So each budget is tuned and finished on its own.
extends: sophia_lm.yaml
train: {eval_every: 25%}
optimizers:
  sophia_g: null
  muon: null
workloads:
  steps_100: {train: {steps: 100}}
  steps_200: {train: {steps: 200}}
  steps_400: {train: {steps: 400}}
  steps_800: {train: {steps: 800}}
tune: {trials: 5}
seeds: 3
