# CIFAR-10, 32×32. Read from data.root, or downloaded once.
name: cifar10
