name: l1
q: 1.1
# Sahoo (2020). Its ψ has no 1/q, so these rates are divided by q before use.
published_accuracy: 89.67
deep_rate: 0.01
linear_rates: # by number of samples
  1: {rate: 0.01}
  10: {rate: 0.01}
  100: {rate: 0.01}
  500: {rate: 0.001, decay: 0.9999}
  1000: {rate: 0.0001, decay: 0.9999}
