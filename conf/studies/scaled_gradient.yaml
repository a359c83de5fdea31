# x ← x − γH⁻¹Aᵀ(Ax − b) on a Gaussian system. docs/implicit.md explains each setting.
potentials: []
repeats: 20
weights: 100
samples: 50
conditions: [1.0, 10.0, 100.0, 1.0e+3, 1.0e+4, 1.0e+5, 1.0e+6]
margin: 0.01
noise: 0.7
