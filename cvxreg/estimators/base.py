"""What `Regressor` and `Classifier` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from cvxreg.data import inputs
from cvxreg.data.streaming import chunked
from cvxreg.errors import InputError
from cvxreg.estimators.parameters import changed, nested
from cvxreg.model import Model
from cvxreg.results import Fit
from cvxreg.selection import cross_validate
from cvxreg.support.arguments import brief
from cvxreg.support.arrays import Array


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Give scikit-learn's complaints about input this package's type, which is still a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _matching_lambda(fit: Fit) -> float:
    if (place := fit.model.loss_budget) is not None:
        return 1 / float(fit.multipliers[place]) if fit.multipliers[place] else np.inf
    return fit.lam if fit.model.terms[0] else float(next(iter(fit.multipliers), 0.0))


class Estimator(BaseEstimator):
    """A `Model`, or an `Additive` one, behind scikit-learn's interface."""

    _classifies: ClassVar[bool]
    _wrong_loss: ClassVar[str]

    def __init__(
        self,
        model: Model,
        cv: Any = None,
        *,
        lams: Any = None,
        scoring: Any = None,
        refit: str = "min",
        n_jobs: int | None = None,
        solver: str = "auto",
        tol: float | None = None,
    ) -> None:
        self.model = model
        self.cv = cv
        self.lams = lams
        self.scoring = scoring
        self.refit = refit
        self.n_jobs = n_jobs
        self.solver = solver
        self.tol = tol

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments and, with `deep`, everything inside the model, such as `model__lam`."""
        return super().get_params(deep) | (dict(nested(self.model, "model")) if deep else {})

    def set_params(self, **params: Any) -> Self:
        """Change arguments. A nested name rebuilds the model, and leaves the original model as it was."""
        own = {name: value for name, value in params.items() if not name.startswith("model__")}
        return super().set_params(**own | {"model": changed(self.model, "model", params)})

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None, data: Any = None
    ) -> Self:
        """Fit the model; with `cv`, at the lambda that cross-validation chooses.

        `groups` goes to the splitter, and `data` holds the columns that a part reads.
        """
        if self._loss is None or not hasattr(self.model, "path"):
            raise InputError(f"model must be a model such as lasso(0.1), not {brief(self.model)}.")
        if not self._suits(y):
            raise InputError(f"{type(self).__name__} cannot use {self.model.loss!r}. {self._wrong_loss}")
        if self.cv is None and (self.lams is not None or groups is not None):
            raise InputError("lams and groups are for cross-validation, and would be ignored. Give cv= too.")
        if self.refit not in ("min", "1se"):
            raise InputError(f'refit is {brief(self.refit)}, but must be "min" or "1se".')
        inputs.require_aligned(X=X, y=y, sample_weight=sample_weight, offset=offset, groups=groups)
        X, y = self._features(X, reset=True), self._target(y)
        options = {"sample_weight": sample_weight, "offset": offset, "solver": self.solver, "tol": self.tol}
        self.cv_, self.fit_ = self._solve(X, y, groups, options if data is None else options | {"data": data})
        self.lam_ = _matching_lambda(self.fit_)
        self._publish(self.fit_)
        return self

    def _suits(self, y: Any) -> bool:
        """Whether the model's loss is for this kind of estimator."""
        return self.model.loss.classifies == self._classifies

    def _solve(self, X: Any, y: Array, groups: Any, options: dict[str, Any]) -> tuple[Any, Fit]:
        if self.cv is None:
            return None, self.model.fit(X, y, **options)
        if np.size(y) == 1:
            raise InputError("X has 1 sample, but cv needs rows to hold out. Give more rows, or cv=None.")
        choice = {name: getattr(self, name) for name in ("cv", "lams", "scoring", "refit", "n_jobs")}
        search = cross_validate(self.model, X, y, groups=groups, **choice, **options)
        return search, search.fit

    def _publish(self, fit: Fit) -> None:
        """Set the attributes of scikit-learn's linear models, where outputs are rows."""
        self.coef_, self.intercept_ = fit.coef.T.copy(), np.copy(fit.intercept)[()]

    def _features(self, X: Any, reset: bool) -> Any:
        """X, checked by scikit-learn's rules. A frame keeps its names for the penalties, and chunks stay chunks."""
        with as_input_errors():
            frame = hasattr(X, "columns") or chunked.streams(X)
            return validate_data(
                self, X, reset=reset, skip_check_array=frame, accept_sparse=("csc", "csr"), ensure_all_finite=False
            )

    def _target(self, y: Any) -> Array:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        values = inputs.per_row(y, "y", None, labels=self._classifies)
        if not self._multi_output and (given := np.asarray(y)).ndim == 2:
            with as_input_errors():
                column_or_1d(given, warn=True)
        return values

    @property
    def _loss(self) -> Any:
        return getattr(self.model, "loss", None)

    @property
    def _multi_output(self) -> bool:
        return getattr(self._loss, "is_squares", False)

    @property
    def _shrinks(self) -> bool:
        """Whether the model's strength or constraints, and not the estimator, decide how well it can score."""
        return bool(getattr(self.model, "penalty", None) or getattr(self.model, "constraints", None))

    def _linear_predictor(self, X: Any, offset: Any) -> Array:
        check_is_fitted(self, "fit_")
        return np.asarray(self.fit_.linear_predictor(self._features(X, reset=False), offset=offset))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._multi_output
        return tags
