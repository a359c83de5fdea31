name: l3
q: 3.0
# Sahoo (2020). Its ψ has no 1/q, so these rates are divided by q before use.
published_accuracy: 91.75
deep_rate: 0.02 # not published: the rate of its neighbours
linear_rates: # by number of samples
  1: {rate: 0.01}
  10: {rate: 0.01}
  100: {rate: 0.001}
  500: {rate: 0.001}
  1000: {rate: 0.001}
