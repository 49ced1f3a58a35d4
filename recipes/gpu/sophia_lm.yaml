description: Sophia-G against AdamW on GPT-2 125M, at the published rates. Never run by us.

# This is not the run of Liuhong99/Sophia; sophia_lm_faithful.yaml is closer. Besides the
# differences that are listed there, this recipe:
# - decays the embeddings, and so the tied output layer, which the authors exempt;
# - does not divide attention scores by the layer's number;
# - has the exact GELU, where theirs is the tanh form;
# - clips AdamW's mean gradient at 1, where they clip the sum over six micro-batches.
#
# Prepare OpenWebText as nanoGPT does, and name the files with
# --set data.train=... --set data.val=...
data: {type: tokens, train: train.bin, val: val.bin, dtype: uint16, vocab_size: 50304}
model: {type: gpt, layers: 12, width: 768, heads: 12, context: 1024, activation: gelu_exact}
train:
  steps: 100_000
  batch_size: 480
  accumulate: 6  # 10 sequences at a time on each of 8 devices; raise it for fewer
  order: random
  precision: bfloat16
  eval_every: 1000
  schedule: {type: cosine, warmup: 2000, end: 0.05}
  clip: {global_norm: 1.0}

# The authors' choices, not a search, so this is not a fair tuning of ours.
optimizers:
  adamw: {learning_rate: 6e-4, b1: 0.9, b2: 0.95, weight_decay: 0.1}
  sophia_g:
    learning_rate: 6e-4
    b1: 0.965
    b2: 0.99
    rho: 0.05
    update_interval: 10
    weight_decay: 0.2
    schedule: {end: 0.025}
seeds: 1
