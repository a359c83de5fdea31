potentials: [l1, l2, l3, hypentropy] # each is applied to the singular values
repeats: 5
threshold: 150.0 # λ of the elastic net that joins them, which is singular value thresholding
size: 30 # rows, and columns
rank: 2
shares: [0.15, 0.3, 0.45, 0.6, 0.8] # of the entries, observed
theorem_size: 8 # the matrices that SMD is run on until it fits
theorem_threshold: 2.0
theorem_steps: 10000 # the most that it may take
