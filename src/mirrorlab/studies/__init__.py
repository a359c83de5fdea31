"""One folder for each study: its computation in __init__.py, and its part of the report in section.py.

To add one, copy `recovery`, the shortest, and conf/studies/recovery.yaml. `networks` and `linear_sweep` are no models
for that: they have stages of their own in the pipeline.
"""
