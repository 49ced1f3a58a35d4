description: Sophia-G against AdamW on the Sophia authors' own GPT-2 125M. Never run by us.

# This follows Liuhong99/Sophia, whose plots end near 2.90 for Sophia-G and 2.93 for AdamW.
# It has never run on an accelerator. These differences remain:
# - Every tenth step, their script draws another 480 sequences for Sophia's curvature, and clips
#   that gradient's norm to 1. Here the next step's 480 are used, and that gradient is not clipped.
# - They estimate the validation loss from 200 random micro-batches; here the whole split is scored.
# - Their mixed precision keeps the residual stream in float32; here it is bfloat16.
# Versions of that code disagree. Some early ones do not divide attention scores by the layer's
# number for Sophia, one has the exact GELU, and Sophia's rate and rho vary.
#
# Name the OpenWebText files with --set data.train=... --set data.val=...
extends: sophia_lm.yaml
model: {style: sophia, activation: gelu}

optimizers:
  adamw:
    groups: &undecayed [{match: embedding, weight_decay: 0}]  # the tied output layer too
    # Their AdamW script sums its six micro-batches' gradients, and their Sophia script averages
    # them. So for the mean gradient, AdamW's clip of 1 and its eps of 1e-8 are divided by six.
    clip: {global_norm: 0.166666667}
    eps: 1.66666667e-9
  sophia_g:
    groups: *undecayed
