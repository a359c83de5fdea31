# CIFAR-100, 32×32, with its 100 fine labels. Read from data.root, or downloaded once.
name: cifar100
