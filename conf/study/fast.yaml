# @package _global_
# The same network under the scaled q-norm, with one rate for every q and no explicit penalty.
study:
  name: fast
  images: CIFAR-10
repeats: 3
train:
  scaled: true
  lr: 0.1
  momentum: 0.9
  nesterov: true
  schedule: triangle
  epochs: 100
  extra_epochs: 20
  batch_size: 512
  crop_padding: 4
  flip: auto # where a mirrored image keeps its class
  cutout: 12
  fit_on: clean
  evaluate_every: 10
