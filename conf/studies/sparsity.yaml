potentials: [] # the study has methods in their place
repeats: 3
methods: [SparseSMD, gradual, one_shot, elastic_net]
form: quick # which of the forms below to run
root: null # where CIFAR-10 lies; null downloads it
device: auto
forms:
  quick:
    model: mirrorlab.studies.sparsity.networks.perceptron
    data: {name: digits}
    train: {lr: 0.1, epochs: 10, batch_size: 100, momentum: 0.9, nesterov: true, schedule: triangle, validation: 400, evaluate_every: 0}
    sparsities: [0.8, 0.95, 0.98, 0.995]
    candidates: # each method tries all of these at each sparsity, in place of the values under train
      - {lr: 0.2, weight_decay: 0.001, ramp: 0.75}
      - {lr: 0.1, weight_decay: 0.001, ramp: 0.5}
    l1_range: [0.5, 30] # the elastic net's least and greatest λ
  small: # for a CPU
    model: mirrorlab.studies.sparsity.networks.convolutional
    data: {name: cifar10, size: 16}
    train: {lr: 0.1, epochs: 3, batch_size: 64, momentum: 0.9, nesterov: true, schedule: triangle, validation: 5000, evaluate_every: 0}
    sparsities: [0.98, 0.9, 0.95, 0.99]
    candidates:
      - {lr: 0.2, weight_decay: 0.0005, ramp: 0.75}
      - {lr: 0.1, weight_decay: 0.0005, ramp: 0.75}
    l1_range: [0.03, 1]
  cifar10:
    model: resnet18
    data: {name: cifar10}
    train: {lr: 0.1, epochs: 10, batch_size: 128, width: 16, momentum: 0.9, nesterov: true, schedule: triangle, crop_padding: 2, flip: true, validation: 5000, evaluate_every: 0}
    sparsities: [0.8, 0.9, 0.95, 0.98, 0.99, 0.995]
    candidates:
      - {lr: 0.25, weight_decay: 0.0005, ramp: 0.75}
      - {lr: 0.25, weight_decay: 0.0005, ramp: 0.5}
      - {lr: 0.1, weight_decay: 0.0005, ramp: 0.75}
    l1_range: [0.01, 1]
  full: # for a GPU
    model: resnet18
    data: {name: cifar10}
    train: {lr: 0.4, epochs: 30, batch_size: 512, momentum: 0.9, nesterov: true, schedule: triangle, crop_padding: 4, flip: true, validation: 5000, evaluate_every: 0}
    sparsities: [0.95, 0.99]
    candidates:
      - {lr: 0.4, weight_decay: 0.0005, ramp: 0.75}
    l1_range: [0.01, 1]
