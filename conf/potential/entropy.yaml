# For positive weights only.
name: entropy
_target_: mirrorlab.Entropy
simplex: false
