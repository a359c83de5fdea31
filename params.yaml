# Read by `dvc repro`, `dvc exp run -S` and `python -m src.train` alike. A null leaves the value to
# conf/study/ or to the hardware. docs/training.md and docs/linear.md explain every key.
study: auto # paper with a CUDA GPU, else quick. Or name one: quick, paper, fast
potentials: [l1, l2, l3, linf] # files in conf/potential/, or module.Class
optimizers: [adam, adagrad] # files in conf/optimizer/, whose networks are set beside those of l2
studies: null # every file in conf/studies/. Or some: [limits, margin], or {margin: {repeats: 5}} to change values
seed: 0
repeats: null # the pipeline trains seed, seed + 1, ...

device: auto
precision: auto
compile: null
together: 1
checkpoint_seconds: 30

model: resnet18
data:
  name: null # a file in conf/data/
  root: null # where the images lie; null downloads them
  size: null
  crop: null
  held_out: null
  held_share: null
  skip_unreadable: null

train:
  lr: null
  epochs: null
  extra_epochs: null
  max_steps: null
  batch_size: null
  width: null
  start: null
  scaled: null
  momentum: null
  nesterov: null
  weight_decay: null
  schedule: null
  target_accuracy: null
  fit_on: null
  crop_padding: null
  flip: null
  cutout: null
  validation: null
  evaluate_every: null
  alternate_flips: null
  small_epochs: null
  small_size: null
  batchnorm_images: null
  sparsity: null # a share of zeros such as 0.95, with potentials: [l2]
  ramp: null
  matrices_only: null

prune_percents: [20, 40, 60, 70, 80, 90, 95, 98]

synthetic:
  weights: 1000
  samples: [1, 10, 100, 500, 1000]
  rows: uniform
  targets: uniform
  sparsity: 0.02
  noise: 0.0
  start_deviation: 0.01

linear:
  iterations: 10000
  batch_size: 0
  rate_factor: 1.0
