name: quadratic
_target_: mirrorlab.Quadratic
H: null # a diagonal as [1, 2], or a matrix as [[2, 1], [1, 2]]
condition: 10.0 # without H: a diagonal that rises from 1 to this along each tensor
