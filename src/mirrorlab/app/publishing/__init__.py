"""`python -m src.publish`: the `plan` of its pieces, and the `record` that is made of their results."""
