# A support vector machine on two moons, stopped early or late. docs/implicit.md explains each setting.
potentials: []
repeats: 30
samples: 100
validation_samples: 100
test_samples: 5000
noise: 0.35
degree: 6
penalty: 1.0e-5
iterations: 1000000
patience: 10.0
penalties: [1.0e-5, 3.0e-5, 1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2, 0.1, 0.3, 1.0]
