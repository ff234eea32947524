"""Translate lambda to and from glmnet, scikit-learn, MATLAB and quantreg, so that a published fit can be reproduced.

Each `from_` function returns the `Model` that has the other package's solution, and each `to_` function that
package's arguments for a model. They take y, and any `sample_weight`, because the scale of a lambda can depend on the
number of rows or on the spread of y.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from cvxreg.data import inputs
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.parts.constraints.base import Bounds, DropConstantColumns
from cvxreg.parts.losses import (
    CoxLoss,
    GammaLoss,
    LogisticLoss,
    Loss,
    MultinomialLoss,
    NegativeBinomialLoss,
    PoissonLoss,
    QuantileLoss,
    SquaredLoss,
    TweedieLoss,
)
from cvxreg.parts.penalties import L1, L2Squared, Penalty
from cvxreg.support.arguments import brief, number, numbers, share
from cvxreg.support.arrays import Array

_FAMILIES: dict[str, type[Loss]] = {
    "gaussian": SquaredLoss,
    "gaussian()": SquaredLoss,
    "binomial": LogisticLoss,
    "poisson": PoissonLoss,
    "multinomial": MultinomialLoss,
    "cox": CoxLoss,
    'Gamma(link="log")': GammaLoss,
    "tweedie(var.power={power}, link.power=0)": TweedieLoss,
    "negative.binomial(theta={theta})": NegativeBinomialLoss,
}
_SPELLINGS: dict[str, Any] = {
    r"gamma|Gamma\((?:link=)?log\)": GammaLoss,
    r"tweedie\((?:var\.power=)?(\d*\.?\d+),(?:link\.power=)?0\)": TweedieLoss,
    r"negative\.binomial\((?:theta=)?(\d*\.?\d+(?:e[-+]?\d+)?)\)": NegativeBinomialLoss,
}
"""R's family objects with a log link, without spaces, quotes or a package's name."""


class _Net(NamedTuple):
    """The form that every translation goes through: mean loss + l1 |b|_1 + l2 |b|_2^2 / 2."""

    l1: float
    l2: float

    @classmethod
    def mixed(cls, lam: Any, ratio: Any, names: tuple[str, str] = ("lam", "alpha")) -> "_Net":
        lam, ratio = number(lam, names[0], least=0), share(ratio, names[1])
        return cls(lam * ratio, lam * (1 - ratio))

    @classmethod
    def of(cls, model: Model, n: float, losses: Any, package: str) -> "_Net":
        if not isinstance(model, Model) or type(model.loss) not in losses or np.ndim(getattr(model.loss, "tau", 0)):
            raise InputError(f"{package} has no counterpart of {brief(model)}: its loss differs.")
        if not all(isinstance(each, DropConstantColumns) for each in model.constraints):
            raise InputError(f"{package} takes no constraints. For a budget, use as_penalized(fit.multipliers[0]).")
        total = np.zeros(2)
        for term, strength in zip(model.terms, (model.lam, 1.0), strict=True):
            if term is not None:
                total += strength * _strengths(term, package)
        return cls(*(total / (model.loss.factor * model.loss.row_weight(n) * n)).tolist())

    @property
    def lam(self) -> float:
        return self.l1 + self.l2

    @property
    def ratio(self) -> float:
        return self.l1 / self.lam if self.lam else 1.0

    def model(self, loss: Loss, weights: Any = None, **options: Any) -> Model:
        if not self.l1:
            return Model(loss, L2Squared(weights), lam=self.l2 / 2, **options)
        mixed = self.ratio * L1(weights) + (1 - self.ratio) / 2 * L2Squared(weights)
        return Model(loss, mixed if self.l2 else L1(weights), lam=self.lam, **options)


def _strengths(penalty: Penalty, package: str) -> Array:
    """l1 and l2, if the penalty treats every column alike."""
    try:
        form = penalty.form((2, 2))
    except (InputError, AttributeError, IndexError, TypeError, ValueError):  # it refers to particular columns
        form = None
    if form is not None and form.is_separable and not form.others and not form.unread:
        table = form.entrywise.at(np.ones(1))
        (constants, slopes, curvatures), plain = (
            table.terms[:, 0],
            len(table.edges) == 1 and table.is_conic and not table.is_bounded,
        )
        if plain and not constants.any() and slopes[0] == -slopes[-1] and curvatures[0] == curvatures[-1]:
            return np.array([slopes[-1], curvatures[0]])
    raise InputError(f"Only sums of unweighted L1() and L2Squared() translate to {package}, not {penalty!r}.")


def _weights(y: Any, sample_weight: Any) -> Array:
    inputs.require_aligned(y=y, sample_weight=sample_weight)
    n = len(inputs.per_row(y, "y", None, labels=True))
    return inputs.as_weights(1.0 if sample_weight is None else sample_weight, n)


def _require_one_response(y: Any, package: str) -> None:
    if y is not None and (values := inputs.per_row(y, "y", None, labels=True)).ndim > 1:
        raise InputError(
            f"y has shape {values.shape}, but {package} fits this model to one response at a time. "
            "Translate it for each column of y."
        )


def _glmnet_loss(family: Any) -> Loss:
    for pattern, kind in _SPELLINGS.items():
        if found := re.fullmatch(pattern, re.sub(r"""[\s"']|^\w+::""", "", str(family))):
            return kind(*map(float, found.groups()))
    if not isinstance(family, str) or family not in _FAMILIES or "{" in family:
        raise InputError(f"family is {brief(family)}, but must be one of {', '.join(_FAMILIES)}.")
    return _FAMILIES[family]()


def _glmnet_spread(y: Any, sample_weight: Any, offset: Any, intercept: bool) -> float:
    """glmnet's "gaussian" family divides y by this, which changes the meaning of the ridge part alone."""
    if y is None:
        raise InputError("y is missing. glmnet divides the ridge part of its penalty by the standard deviation of y.")
    weight = _weights(y, sample_weight)
    y = inputs.per_row(y, "y", None) - inputs.as_offset(0.0 if offset is None else offset, len(weight))
    spread = float(np.sqrt(np.average((y - intercept * np.average(y, weights=weight)) ** 2, weights=weight)))
    if not spread:
        raise InputError("y is constant, which glmnet refuses.")
    return spread


def from_glmnet(
    lam: float,
    y: Any = None,
    *,
    alpha: float = 1.0,
    family: str = "gaussian",
    standardize: bool = True,
    intercept: bool = True,
    penalty_factor: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    cox_ties: str = "breslow",
) -> Model:
    """The model of R's `glmnet(x, y, lambda=lam, ...)`, with glmnet's defaults.

    `family` is "gaussian", "binomial", "poisson", "multinomial", or "gaussian()" for the family object, which does
    not rescale y. Other family objects are given as R's text: 'Gamma(link="log")', "negative.binomial(2)" or
    "tweedie(var.power=1.5, link.power=0)". Only "gaussian" with `alpha` < 1 needs y. As in glmnet, a constant column's
    coefficient is 0, even without an intercept. "cox" takes `cox_ties`, whose default is that of glmnet 5.0.
    """
    loss = CoxLoss(cox_ties) if family == "cox" else _glmnet_loss(family)
    _require_one_response(None if loss.compares_rows else y, "glmnet")
    net = _Net.mixed(lam, alpha)
    if family == "gaussian" and net.l2:
        net = _Net(net.l1, net.l2 / _glmnet_spread(y, sample_weight, offset, intercept))
    if penalty_factor is not None:
        factors = numbers(penalty_factor, "penalty_factor", least=0)
        if not factors.any():
            raise InputError("penalty_factor is 0 for every column. At least one must be positive.")
        penalty_factor = factors / factors.mean()
    # Beside an intercept a constant column gets 0 anyway.
    options = {
        "standardize": standardize,
        "intercept": intercept,
        "constraints": [DropConstantColumns()] * (not intercept),
    }
    return net.model(loss, penalty_factor, **options)


def to_glmnet(model: Model, y: Any, *, sample_weight: Any = None, offset: Any = None) -> dict[str, Any]:
    """The arguments with which R's `glmnet` fits the model."""
    _require_one_response(None if isinstance(getattr(model, "loss", None), CoxLoss) else y, "glmnet")
    net = _Net.of(model, _weights(y, sample_weight).sum(), _FAMILIES.values(), "glmnet")
    family = next(name for name, kind in _FAMILIES.items() if kind is type(model.loss))
    if family == "gaussian" and net.l2:
        net = _Net(net.l1, net.l2 * _glmnet_spread(y, sample_weight, offset, model.intercept))
    options: dict[str, Any] = {"standardize": model.standardize, "intercept": model.intercept}
    if isinstance(model.loss, CoxLoss):
        options = {"standardize": model.standardize, "cox.ties": model.loss.ties}
    return {"family": family.format(**vars(model.loss)), "lambda": net.lam, "alpha": net.ratio, **options}


def from_sklearn(estimator: Any, y: Any, *, sample_weight: Any = None) -> Model:
    """The model that a scikit-learn estimator fits.

    It is a LinearRegression, Ridge, Lasso, ElasticNet, LogisticRegression, PoissonRegressor, GammaRegressor,
    TweedieRegressor or QuantileRegressor, or a fitted RidgeCV, LassoCV or ElasticNetCV.
    """
    name, n = type(estimator).__name__, float(_weights(y, sample_weight).sum())
    given = getattr(estimator, "__dict__", {})
    if name in ("RidgeCV", "LassoCV", "ElasticNetCV") and "alpha_" in given:
        name, given = name.removesuffix("CV"), {"alpha": given["alpha_"], **given, "l1_ratio": given.get("l1_ratio_")}
    loss: Loss = SquaredLoss()
    match name:
        case "LinearRegression":
            net = _Net(0.0, 0.0)
        case "Ridge":
            net = _Net(0.0, number(given["alpha"], "alpha", least=0) / n)
        case "Lasso" | "ElasticNet":
            net = _Net.mixed(given["alpha"], 1.0 if name == "Lasso" else given["l1_ratio"], ("alpha", "l1_ratio"))
        case "PoissonRegressor" | "GammaRegressor" | "TweedieRegressor":
            loss = _tweedie_loss(given) if "power" in given else PoissonLoss() if "Poisson" in name else GammaLoss()
            net = _Net.mixed(given["alpha"], given.get("l1_ratio", 0.0), ("alpha", "l1_ratio"))
        case "QuantileRegressor":
            loss, net = QuantileLoss(given["quantile"]), _Net(given["alpha"], 0.0)
        case "LogisticRegression":
            loss, net = LogisticLoss() if len(np.unique(y)) == 2 else MultinomialLoss(), _logistic_net(given, n)
        case _:
            raise InputError(f"{brief(estimator)} cannot be translated. See help(from_sklearn) for those that can.")
    return net.model(loss, intercept=given["fit_intercept"], constraints=[Bounds(0)] * given.get("positive", False))


def _tweedie_loss(given: dict[str, Any]) -> Loss:
    power, link = given["power"], given["link"]
    if link not in ("auto", "log" if power else "identity"):
        raise InputError(f'The Tweedie loss of power {power} is not convex under link="{link}". Use link="auto".')
    return TweedieLoss(power) if power else SquaredLoss()


def _logistic_net(given: dict[str, Any], n: float) -> _Net:
    if given["class_weight"] is not None:
        raise InputError("class_weight cannot be translated. Fold it into sample_weight.")
    if given["solver"] == "liblinear" and given["fit_intercept"]:
        raise InputError('solver="liblinear" penalizes the intercept, which a Model never does. Use another solver.')
    penalty = given.get("penalty", "")
    ratio = {"l1": 1.0, "l2": 0.0}.get(penalty, given["l1_ratio"] or 0.0)
    # From scikit-learn 1.10, alpha = 1 / C is the strength unless C is given, and `penalty` is gone.
    alpha = given["alpha"] if given.get("C", "deprecated") == "deprecated" else 1 / given["C"]
    return _Net.mixed(0.0 if penalty is None else alpha / n, ratio, ("1 / C", "l1_ratio"))


def to_sklearn(model: Model, y: Any, *, sample_weight: Any = None) -> Any:
    """An unfitted scikit-learn estimator for the model; with `standardize`, in a pipeline behind a scaler."""
    from sklearn import linear_model as linear
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    n = float(_weights(y, sample_weight).sum())
    net = _Net.of(model, n, (*_FAMILIES.values(), QuantileLoss), "scikit-learn")
    mixes = "l1_ratio" in linear.PoissonRegressor().get_params()  # from scikit-learn 1.10
    match model.loss:
        case SquaredLoss() if net.l1:
            estimator = linear.ElasticNet(net.lam, l1_ratio=net.ratio) if net.l2 else linear.Lasso(net.l1)
        case SquaredLoss():
            estimator = linear.Ridge(n * net.l2) if net.l2 else linear.LinearRegression()
        case PoissonLoss() | GammaLoss() | TweedieLoss() if not net.l1 or mixes:
            kind = getattr(linear, type(model.loss).__name__.replace("Loss", "Regressor"))
            power = {"power": model.loss.power} if isinstance(model.loss, TweedieLoss) else {}
            estimator = kind(alpha=net.lam, **power, **({"l1_ratio": net.ratio} if net.l1 else {}))
        case QuantileLoss(tau=tau) if not net.l2:
            estimator = linear.QuantileRegressor(quantile=tau, alpha=net.l1)
        case loss if loss.classifies and loss.shift_invariant == (len(np.unique(y)) > 2):
            mix = {"l1_ratio": net.ratio, "solver": "saga"} if net.l1 else {}
            estimator = linear.LogisticRegression(**mix)
            if "alpha" in estimator.get_params():  # from scikit-learn 1.10
                estimator.set_params(alpha=n * net.lam)
            else:
                estimator.set_params(C=1 / (n * net.lam) if net.lam else np.inf)
        case _:
            raise InputError(
                f"scikit-learn has no estimator for {model!r} on this y. Regressor or Classifier wraps it."
            )
    estimator.set_params(fit_intercept=model.intercept)
    return make_pipeline(StandardScaler(with_mean=model.intercept), estimator) if model.standardize else estimator


def from_matlab_ridge(k: float, y: Any) -> Model:
    """The model of MATLAB's `ridge(y, X, k, 0)`, which standardizes with the divisor n - 1."""
    net = _Net(0.0, number(k, "k", least=0) / max(len(_weights(y, None)) - 1, 1))
    return net.model(SquaredLoss(), standardize=True)


def to_matlab_ridge(model: Model, y: Any) -> float:
    """The k with which MATLAB's `ridge(y, X, k, 0)` fits the model."""
    _require_one_response(y, "MATLAB's ridge")
    n = len(_weights(y, None))
    net = _Net.of(model, n, [SquaredLoss], "MATLAB's ridge")
    if net.l1 or not model.intercept or (net.l2 and not model.standardize):
        raise InputError(f"MATLAB's ridge fits only ridge(lam, standardize=True), with an intercept, not {model!r}.")
    return net.l2 * (n - 1)


def from_matlab_lasso(lam: float, *, alpha: float = 1.0, standardize: bool = True, intercept: bool = True) -> Model:
    """The model of MATLAB's `lasso(X, y, Lambda=lam, Alpha=alpha)`, which standardizes only with an intercept."""
    return _Net.mixed(lam, alpha).model(SquaredLoss(), standardize=standardize and intercept, intercept=intercept)


def to_matlab_lasso(model: Model, y: Any, *, sample_weight: Any = None) -> dict[str, Any]:
    """The arguments with which MATLAB's `lasso` fits the model."""
    _require_one_response(y, "MATLAB's lasso")
    net = _Net.of(model, _weights(y, sample_weight).sum(), [SquaredLoss], "MATLAB's lasso")
    if not net.ratio or (model.standardize and not model.intercept):
        raise InputError(f"MATLAB's lasso needs an L1 term, and an intercept to standardize, so cannot fit {model!r}.")
    return {"Lambda": net.lam, "Alpha": net.ratio, "Standardize": model.standardize, "Intercept": model.intercept}


def from_quantreg(lam: float, y: Any, *, tau: float = 0.5) -> Model:
    """The model of R's `rq(y ~ x, tau, method="lasso", lambda=lam)`, whose penalty is lam / 2 on the summed loss."""
    strength = number(lam, "lam", least=0) / (2 * len(_weights(y, None)))
    return Model(QuantileLoss(tau), L1(), lam=strength)


def to_quantreg(model: Model, y: Any) -> dict[str, Any]:
    """The arguments with which R's `rq` fits the model."""
    _require_one_response(y, "quantreg")
    n = len(_weights(y, None))
    net = _Net.of(model, n, [QuantileLoss], "quantreg")
    if net.l2 or model.standardize or not model.intercept:
        raise InputError(f"quantreg's lasso has an intercept, no ridge term and no standardize, unlike {model!r}.")
    return {"tau": model.loss.quantile_levels().item(), "method": "lasso", "lambda": 2 * n * net.l1}
