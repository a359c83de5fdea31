name: l2
q: 2.0
# Sahoo (2020). Its ψ has no 1/q, so these rates are divided by q before use.
published_accuracy: 91.79
deep_rate: 0.02
linear_rates: # by number of samples
  1: {rate: 0.01}
  10: {rate: 0.01}
  100: {rate: 0.01}
  500: {rate: 0.001}
  1000: {rate: 0.001}
