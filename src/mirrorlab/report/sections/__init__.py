"""One file for each study in studies/, with a `section(result)` that presents it."""
