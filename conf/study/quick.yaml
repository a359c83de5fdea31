# @package _global_
# The full-width network on 8×8 digits: seconds a run on a laptop, offline.
study:
  name: quick
  images: digits
repeats: 3
train:
  scaled: true
  lr: 0.01
  momentum: 0.9
  nesterov: true
  schedule: triangle
  epochs: 6
  extra_epochs: 20
  batch_size: 96
  fit_on: running
