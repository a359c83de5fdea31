# @package _global_
# torch.optim.Adagrad. The rate was chosen on train.validation for study=quick: see docs/training.md.
optimizer: adagrad
train:
  lr: 0.003
  momentum: 0.0
  nesterov: false
  scaled: false
