"""The deep study of Sahoo (2020): networks compared across potentials, optimizers and seeds.

`results`     the runs, and their means over seeds
`distances`   measures the trained weights, and is the only part that needs torch
`parts`       the table and the learning curves of any groups of runs, which `mirrorlab report` shows too
`questions/`  one file for each question, with its claims and its section of the report
"""
