description: Is Sophia twice as fast as AdamW? The paper's question, at CPU size. Works offline.

# Reading a speed-up from the middle of the baseline's curve flatters the rival, because the
# baseline's rate has not decayed yet. So each budget is tuned and finished on its own.
extends: sophia_lm.yaml
train: {eval_every: 25%}
# Longer runs want lower rates.
optimizers:
  adamw: {learning_rate: {log_uniform: [2e-3, 5e-2]}, outer_rate_scale: null}
  sophia_h:
    learning_rate: {log_uniform: [1e-3, 1e-2]}
    outer_rate_scale: null
    gamma: {log_uniform: [3, 3000]}
  sophia_g: null
  muon: null
# Below 400 steps the loss is still leaving its first plateau, and follows no power law.
workloads:
  steps_400: {train: {steps: 400}}
  steps_800: {train: {steps: 800}}
  steps_1600: {train: {steps: 1600}}
  steps_3200: {train: {steps: 3200}}
tune: {trials: 5}
seeds: 3
