description: AdamW and Muon fine-tune DistilGPT2's last two blocks. Needs the hf extra and 350 MB.

# The model's sizes come from its configuration. Each final run saves 330 MB of weights.
init_from: distilbert/distilgpt2
model: {type: gpt, context: 64}
data: {type: tiny_shakespeare, tokenizer: distilbert/distilgpt2}
train:
  steps: 30
  batch_size: 4
  eval_every: 15
  eval_examples: 32
  schedule: {type: linear, warmup: 10%}
  clip: {global_norm: 1.0}
optimizers:
  adamw:
    learning_rate: {grid: [1e-4, 4e-4, 1.6e-3]}
    groups: &frozen [{match: [embedding, "block_[0-3]/*"], frozen: true}]
  muon:
    learning_rate: {grid: [4e-3, 1.6e-2, 6.4e-2]}
    adam_learning_rate: 4e-4
    groups: *frozen
metric: val_perplexity
seeds: 3
