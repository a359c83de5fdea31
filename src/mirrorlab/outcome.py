"""How a run can end. Only a run that reached its target is called fitted."""

FITTED = "fitted"
STOPPED_SHORT = "stopped short"
DIVERGED = "diverged"
FINISHED = "finished"  # it had no target, and ran for as long as it was told to
