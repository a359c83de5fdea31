name: hypentropy
_target_: mirrorlab.Hypentropy
beta: 0.1
