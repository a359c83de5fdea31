# MNIST, 28×28 and grey. Read from data.root, or downloaded once.
name: mnist
