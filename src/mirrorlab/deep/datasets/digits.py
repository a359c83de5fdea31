"""scikit-learn's 1,797 digits of 8×8 pixels (Alpaydin and Kaynak)."""

import numpy as np

from mirrorlab.deep.datasets.images import DIGITS, ImageSet

_TEST_SIZE = 360


def load_digits() -> ImageSet:
    """The digits in one fixed split, of 1,437 for training and 360 for the test."""
    from sklearn import datasets

    digits = datasets.load_digits()
    # The legacy generator's stream is frozen, so the split is the same under every NumPy.
    order = np.random.RandomState(0).permutation(len(digits.target))
    images, labels = digits.images[order, ..., None].astype(np.uint8), digits.target[order].astype(np.int64)
    train, test = slice(_TEST_SIZE, None), slice(_TEST_SIZE)
    mean, deviation = images[train].mean(axis=(0, 1, 2)), images[train].std(axis=(0, 1, 2))
    return ImageSet("digits", images[train], labels[train], images[test], labels[test], mean, deviation, "test", DIGITS)
