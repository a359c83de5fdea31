# SGD against adaptive and second-order methods, at equal training loss. docs/implicit.md explains each setting.
potentials: []
repeats: 10
weights: 200
samples: 80
validation_samples: 200
scale_ratio: 30.0
target_loss: 1.0e-6
batch_size: 20
steps: 5000
sgd_rates: [3.0, 10.0, 20.0, 40.0]
adagrad_rates: [0.03, 0.1, 0.3, 1.0]
adam_rates: [0.003, 0.01, 0.03, 0.1]
