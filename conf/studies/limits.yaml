potentials: [l1, l2, l3, linf]
repeats: 5
iterations: 10000
# The published schedule for each q at 100 samples. These rates are q times ours.
exponents: [1.1, 2.0, 3.0, 10.0]
rates: [0.01, 0.01, 0.001, 0.0001]
decays: [1.0, 1.0, 1.0, 0.999]
