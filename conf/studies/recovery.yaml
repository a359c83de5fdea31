potentials: [] # the study sweeps q itself
repeats: 50
exponents: [1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0]
weights: 200
samples: 120
sparsity: 0.05 # the share of sparse weights that are not zero
