potentials: [l1, l2, l3, linf]
repeats: 2
weights: 60
samples: 30
iterations: 10000 # of plain normalized steps
size: 100.0 # their first rate is size^(q − 1), which moves a weight from 0 by about this much
decay: 0.9992
