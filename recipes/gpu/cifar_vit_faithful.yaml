description: ViT-CIFAR's own model and AutoAugment on CIFAR-10, against rivals. Never run by us.

# `adam` follows omihub777/ViT-CIFAR, whose README gives 90.92 % on the test split. The other
# optimizers are ours. This has never run on an accelerator. These differences remain:
# - That run trains on all 50,000 images, partial batch included: 391 steps an epoch. Here 5,000
#   are held out for validation, which leaves 351 steps.
# - Its rate changes once an epoch, so its whole first epoch has a rate of 0. Here the rate
#   changes at every step.
# - Its mixed precision keeps the residual stream in float32; here it is float16.
# - AutoAugment rotates either way here. Some versions of that code rotate one way only.
extends: cifar_vit.yaml
data: {autoaugment: true}
model: {style: vit_cifar}
# That code shares 0.1 among the nine wrong classes, which is 1/9 shared among all ten.
loss: {label_smoothing: 0.111111111}
train:
  precision: float16
  # The cosine is 200 epochs long and starts after the warm-up, so the run ends before it does.
  schedule: {decay_steps: 100%}

optimizers:
  adam:
    groups: [{match: "*", l2: 5e-5}]  # as in PyTorch, norms and biases too
