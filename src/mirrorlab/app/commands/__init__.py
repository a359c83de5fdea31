"""The commands of `mirrorlab`, one to a file."""
