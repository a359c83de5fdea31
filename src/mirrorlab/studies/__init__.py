"""One folder for each study: its computation in __init__.py, and its part of the report in section.py."""
