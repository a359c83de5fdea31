potentials: [l1, l2, l3, linf, hypentropy, entropy, simplex, elastic_net, quadratic]
repeats: 3
weights: 200 # of the system whose limits are checked
samples: 20
identity_steps: 100
rate_factors: [0.25, 0.5, 0.9, 1.2, 1.5, 1.8, 2.1, 2.5, 3.0, 4.0, 6.0, 10.0] # times the step bound
epochs: 500 # allowed at each of those rates, and more in proportion below a factor of 1
