"""The deep study of Sahoo (2020): networks compared across potentials, optimizers and seeds.

`results` holds the runs and pools them over seeds. Each question has one file, with its computation, its claims and its
section of the report: `accuracy`, `generalization`, `weights`, `nearest` and `optimizers`. `section` joins them.
`distances` measures the trained weights for `nearest`, and is the only part that needs torch.
"""
