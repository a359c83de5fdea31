# @package _global_
# Mirror descent under the chosen potential, at the study's own rate.
optimizer: smd
