"""Image data, the network, the training loop and checkpoints."""
