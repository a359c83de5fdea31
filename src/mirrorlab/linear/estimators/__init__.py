"""Linear models for scikit-learn, whose potential chooses among the fits."""

from mirrorlab.linear.estimators.base import Certificate
from mirrorlab.linear.estimators.classifier import MirrorClassifier
from mirrorlab.linear.estimators.regressor import MirrorRegressor

__all__ = ["Certificate", "MirrorClassifier", "MirrorRegressor"]
