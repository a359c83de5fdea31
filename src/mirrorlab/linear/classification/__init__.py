"""Linear classifiers: mirror descent in `normalized_descent`, and its exact limit in `largest_margin`."""
