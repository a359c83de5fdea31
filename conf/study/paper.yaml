# @package _global_
# The protocol of Sahoo (2020).
study:
  name: paper
  images: CIFAR-10
repeats: 3
train:
  start: published
  lr: null # the potential's deep_rate, divided by its q
  schedule: constant
  epochs: 4500
  batch_size: 128
  crop_padding: 2
  flip: auto # where a mirrored image keeps its class
  fit_on: running
  evaluate_every: 10
