"""The named models, each one line over the parts.

All take `loss=`, `intercept=`, `standardize=` and `constraints=`. Those with a `lam` take `t=` in its place, for
the constrained form; that budget comes first in `Fit.multipliers`.
"""

from typing import Any

from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.parts.losses import Loss, QuantileLoss, SquaredLoss
from cvxreg.parts.penalties import L1, GroupL2, L2Squared, LatentGroupL2, Penalty, TotalVariation
from cvxreg.results import Fit, Path
from cvxreg.support.arguments import number, share


def _model(
    penalty: Penalty | None, lam: float | None, t: float | None, loss: Loss | None = None, **options: Any
) -> Model:
    if lam is not None and t is not None:
        raise InputError("Give lam or t, not both: lam selects the penalized form, and t the constrained one.")
    model = Model(SquaredLoss() if loss is None else loss, penalty, lam=1.0 if lam is None else lam).replace(**options)
    return model if t is None else model.as_constrained(t)


def _mix(l1_ratio: float, other: Penalty) -> Penalty:
    return share(l1_ratio, "l1_ratio") * L1() + (1 - l1_ratio) * other


def ols(**options: Any) -> Model:
    """Least squares. On rank-deficient X the fit is the one of minimum norm."""
    return _model(None, None, None, **options)


def ridge(lam: float | None = None, *, t: float | None = None, **options: Any) -> Model:
    """The penalty |b|_2^2, or the constraint |b|_2^2 <= t."""
    return _model(L2Squared(), lam, t, **options)


def lasso(lam: float | None = None, *, t: float | None = None, **options: Any) -> Model:
    """The penalty |b|_1, or the constraint |b|_1 <= t."""
    return _model(L1(), lam, t, **options)


def elastic_net(lam: float | None = None, l1_ratio: float = 0.5, *, t: float | None = None, **options: Any) -> Model:
    """The penalty a |b|_1 + (1 - a) |b|_2^2 / 2, with a = `l1_ratio`."""
    return _model(_mix(l1_ratio, 0.5 * L2Squared()), lam, t, **options)


def group_lasso(
    groups: Any = None, lam: float | None = None, *, weights: Any = None, t: float | None = None, **options: Any
) -> Model:
    """The sum of w_g |b_g|_2. `weights="sqrt_size"` gives Yuan and Lin's weights."""
    return _model(GroupL2(groups, weights), lam, t, **options)


def sparse_group_lasso(
    groups: Any = None,
    lam: float | None = None,
    l1_ratio: float = 0.5,
    *,
    weights: Any = None,
    t: float | None = None,
    **options: Any,
) -> Model:
    """The sum of (1 - a) w_g |b_g|_2 + a |b_g|_1 over the groups, with a = `l1_ratio`."""
    return _model(_mix(l1_ratio, GroupL2(groups, weights)), lam, t, **options)


def overlapping_group_lasso(
    groups: Any = None, lam: float | None = None, *, weights: Any = None, t: float | None = None, **options: Any
) -> Model:
    """The latent group lasso of Jacob, Obozinski and Vert, whose support is a union of groups."""
    return _model(LatentGroupL2(groups, weights), lam, t, **options)


def fused_lasso(
    lam1: float = 1.0, lam2: float = 1.0, *, lam: float | None = None, t: float | None = None, **options: Any
) -> Model:
    """The penalty lam1 |b|_1 + lam2 sum |b_j - b_(j-1)|. `lam` scales both terms, and `t` bounds their sum."""
    penalty = number(lam1, "lam1", least=0) * L1() + number(lam2, "lam2", least=0) * TotalVariation()
    return _model(penalty, lam, t, **options)


def quantile(
    tau: Any = 0.5, penalty: Penalty | None = None, lam: float | None = None, *, t: float | None = None, **options: Any
) -> Model:
    """Quantile regression at one level or a list of levels, with an optional penalty."""
    if penalty is None and lam:
        raise InputError("lam is given without a penalty, so it would do nothing. Add penalty=L1(), for example.")
    return _model(penalty, lam, t, **{"loss": QuantileLoss(tau), **options})


def signal_model(penalty: Penalty | None, lam: float | None = None, *, t: float | None = None, **options: Any) -> Model:
    """The model that `denoise` fits: half the summed squares of y - b, with no intercept. Fit it with `X=None`."""
    return _model(penalty, lam, t, **{"loss": SquaredLoss(reduction="sum"), "intercept": False, **options})


def _split(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in ("loss", "constraints") if name in options}


def denoise(
    y: Any, penalty: Penalty | None, *, lam: float | None = None, t: float | None = None, **options: Any
) -> Fit:
    """Minimise |y - b|^2 / 2 + lam * penalty(b). The fit's `coef` is the signal b, also in the gaps where y is NaN.

    Takes `loss=` and `constraints=`, and the options of `Model.fit`.
    """
    return signal_model(penalty, lam, t=t, **_split(options)).fit(None, y, **options)


def denoise_path(y: Any, penalty: Penalty, **options: Any) -> Path:
    """`denoise` along a path. Takes `loss=` and `constraints=`, and the options of `Model.path`."""
    return signal_model(penalty, **_split(options)).path(None, y, **options)
