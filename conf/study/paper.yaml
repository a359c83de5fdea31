# @package _global_
# The protocol of Sahoo (2020).
study:
  name: paper
  images: CIFAR-10
repeats: 3
train:
  start: published
  lr: ${divide:${oc.select:potential.deep_rate,0.02},${oc.select:potential.q,1}}
  schedule: constant
  epochs: 4500
  batch_size: 128
  crop_padding: 2
  flip: true
  fit_on: running
  evaluate_every: 10
