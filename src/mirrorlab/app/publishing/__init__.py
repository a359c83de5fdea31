"""`python -m src.publish`: the `pieces` of work, and the `record` that is made of their results."""
