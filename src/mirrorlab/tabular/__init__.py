"""`mirrorlab fit` and `mirrorlab predict`: a linear model of a user's table.

reading/           a file → a Table of text cells
samples            a Table → features and a target, which may be `classes`
cross_validation   the error of a method on rows that it was not fitted to
mirror, baselines  the methods: mirror descent, and ridge and lasso
fit, predict       the two commands, with their `settings`, the stored `model` and the report's `page`
"""
