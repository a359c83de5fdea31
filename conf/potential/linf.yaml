name: linf
q: 10.0
# Sahoo (2020). Its ψ has no 1/q, so these rates are divided by q before use.
published_accuracy: 91.96
deep_rate: 0.02
linear_rates: # by number of samples
  1: {rate: 0.0001, decay: 0.999}
  10: {rate: 0.0001, decay: 0.999}
  100: {rate: 0.0001, decay: 0.999}
  500: {rate: 0.0001, decay: 0.999}
  1000: {rate: 0.0001, decay: 0.999}
