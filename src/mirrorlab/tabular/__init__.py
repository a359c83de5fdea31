"""`mirrorlab fit` and `mirrorlab predict`: a linear model of a user's table.

reading/     a file → a Table of text cells
samples      a Table → features and a target, which may be `classes`
comparison   samples → a Model, and its cross-validated error beside that of the `baselines`
fit, predict the two commands, with their `settings`, and the report's `page`
"""
