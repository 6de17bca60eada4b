"""scikit-learn's two logistic estimators, as shells over the core. Nothing else imports it."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        "The estimators need scikit-learn, which comes with the 'sklearn' extra: "
        "pip install 'fastlogreg[sklearn]'"
    ) from error

from .cross_validated import LogisticRegressionCV
from .estimator import LogisticRegression

__all__ = ["LogisticRegression", "LogisticRegressionCV"]
