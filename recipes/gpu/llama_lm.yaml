description: AdamW and SOAP on a Llama of 124M, at published rates. Never run by us.

# The 124M set-up of Semenov, Pagliardini and Jaggi, arXiv:2509.01440. Its known differences:
# - the warm-up starts from 0, and not from 1 % of the peak;
# - query, key and value are three matrices, which SOAP treats otherwise than one;
# - validation uses the first 4,096 windows.
#
# Prepare FineWeb as llm.c does, and name the shards with --set data.train=... --set data.val=...
data: {type: tokens, train: fineweb_train_*.bin, val: fineweb_val_*.bin, vocab_size: 50304}
model: {type: llama, layers: 12, width: 768, heads: 12, context: 512}
train:
  steps: 128_000
  batch_size: 256
  accumulate: 4
  precision: bfloat16
  eval_every: 1000
  eval_examples: 4096
  schedule: {type: cosine, warmup: 2000, end: 0.01}
  clip: {global_norm: 0.5}

# The authors' choices, not a search, so this is not a fair tuning of ours.
optimizers:
  adamw: {learning_rate: 1e-3, b1: 0.8, b2: 0.999, weight_decay: 0.1}
  soap: {learning_rate: 1e-3, b1: 0.9, b2: 0.999, precondition_frequency: 10, weight_decay: 0.1}
seeds: 1
