"""The deep study of Sahoo (2020): networks compared across potentials, optimizers and seeds."""
