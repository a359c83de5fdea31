"""One folder for each study: its computation in __init__.py, and its part of the report in section.py.

docs/extending.md shows how to add one, and `limits` is a short one to copy. `networks` and `linear_sweep` are not
templates: they have stages of their own in the pipeline.
"""
