"""Train the networks of Adam or Adagrad, to set beside those of SGD."""

from mirrorlab.app.stages.train import run

__all__ = ["run"]
