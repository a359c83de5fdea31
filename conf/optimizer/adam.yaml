# @package _global_
# torch.optim.Adam. The rate was chosen on train.validation for study=quick: see docs/training.md.
optimizer: adam
train:
  lr: 0.0003
  momentum: 0.9 # Adam's first beta
  nesterov: false
  scaled: false
