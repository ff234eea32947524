"""Any model as a scikit-learn estimator."""

from cvxreg.estimators.classifier import Classifier
from cvxreg.estimators.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
