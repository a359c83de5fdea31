potentials: [l2] # for the network; the linear model is Euclidean, since it is compared with ridge
repeats: 8
shares: [0.2, 0.4] # of the training and validation labels that are corrupted
linear_loss_weights: [0.03, 0.1, 0.3, 1.0, 3.0, 10.0] # λ; the decays are 1 / (λ × samples)
linear_epochs: 800
loss_weights: [0.03, 0.05, 0.1, 0.2, 0.3, 0.5]
decays: [0.005, 0.01, 0.02, 0.03, 0.05, 0.1]
samples: 500 # digits to train on; 400 validate, and the rest test
hidden: 128
epochs: 200
batch_size: 100
lr: 0.5
momentum: 0.0
