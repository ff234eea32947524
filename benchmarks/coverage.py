"""How often 95% intervals hold the truth: `python -m benchmarks.coverage [repetitions]`."""

import sys
from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize, stats
from scipy.special import expit

import cvxreg as cr

EFFECT = 0.5
LOSSES = {"squared": cr.SquaredLoss(), "logistic": cr.LogisticLoss(), "Poisson": cr.PoissonLoss()}


def confounded(design: str, family: str, n: int, p: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A treatment in column 0, and correlated controls, some of which drive it but barely show in y."""
    Z = rng.standard_normal((n, p - 1))
    for j in range(1, p - 1):
        Z[:, j] = 0.5 * Z[:, j - 1] + np.sqrt(0.75) * Z[:, j]
    if design == "decaying":
        index = Z @ np.arange(1.0, p) ** -2
        treatment, rest = 1.2 * index + rng.standard_normal(n), -0.4 * index
    elif design == "moderate":
        index = 4 / np.sqrt(n) * Z[:, 0:25:5].sum(1)
        treatment, rest = index + rng.standard_normal(n), index
    else:
        index = Z[:, [0, 5, 10]].sum(1)
        treatment = rng.random(n) < expit(1.5 * index) if design == "binary" else 0.7 * index + rng.standard_normal(n)
        rest = (0.1 if design == "binary" else -0.15) * index + 0.6 * Z[:, 20]
    eta = EFFECT * treatment + rest
    noise = rng.standard_normal(n) * (0.5 + 0.5 * np.abs(Z[:, 0]))
    y = {"squared": eta + noise, "logistic": rng.random(n) < expit(eta), "Poisson": rng.poisson(np.exp(eta))}[family]
    return np.column_stack([treatment, Z]), 1.0 * y


def after_selection(design: str, family: str, n: int, p: int, rng: np.random.Generator) -> list[float]:
    """Whether `debias` covers, whether a refit of the lasso's selection does, and the former's error and width."""
    X, y = confounded(design, family, n, p, rng)
    found = cr.debias(cr.lasso(loss=LOSSES[family]), X, y, columns=[0])
    noise = {"squared": 1.0, "logistic": 0.5, "Poisson": np.sqrt(np.abs(y).mean())}[family]
    lasso = cr.Model(LOSSES[family], cr.L1().on(range(1, p)), lam=3 * noise / np.sqrt(n), standardize=True)
    chosen = lasso.fit(X, y).coef != 0
    naive = cr.Model(LOSSES[family]).fit(X[:, chosen], y).to_frame().iloc[1]
    (lower,), (upper,) = found.confidence_intervals()
    return [lower < EFFECT < upper, naive.lower < EFFECT < naive.upper, found.estimate[0] - EFFECT, upper - lower]


def spread_out(design: str, tau: float, n: int, rng: np.random.Generator) -> np.ndarray:
    """Whether a quantile fit's intervals cover its intercept and its slope."""
    wide, x, noise, z = rng.random(n) < 0.2, rng.lognormal(0, 0.6, n), rng.standard_normal(n), stats.norm.ppf(tau)
    mixed = optimize.brentq(lambda q: 0.8 * stats.norm.cdf(q) + 0.2 * stats.norm.cdf(q / 10) - tau, -30, 30)
    x, y, truth = {
        "equal spreads": (x, noise, [z, 0]),
        "spread in proportion to x": (x, x * noise, [0, z]),
        "a marked fifth ten times as spread": (wide, (1 + 9 * wide) * noise, [z, 9 * z]),
        "an unmarked fifth ten times as spread": (x, (1 + 9 * wide) * noise, [mixed, 0]),
    }[design]
    lower, upper = cr.quantile(tau).fit(x, y).inference.confidence_intervals()
    return (lower < truth) & (truth < upper)


def report(repetitions: int) -> Iterator[str]:
    """The lines of two Markdown tables."""

    def mean(trial: Callable[..., object], *arguments: object) -> np.ndarray:
        return np.mean([trial(*arguments, rng) for rng in np.random.default_rng(0).spawn(repetitions)], 0)

    yield "| Loss | Confounders | n × p | `debias` | Bias | Width | Refit after the lasso |\n" + "|---" * 7 + "|"
    for family in LOSSES:
        for design in ("weak", "decaying", "binary", "moderate"):
            n, p = (200, 300) if family == "squared" else (400, 500)
            covers, naive, bias, width = mean(after_selection, design, family, n, p)
            yield f"| {family} | {design} | {n} × {p} | {covers:.1%} | {bias:.3f} | {width:.2f} | {naive:.0%} |"
    yield "\n| Noise | τ | Intercept | Slope |\n|---|---|---|---|"
    for design in (
        "equal spreads",
        "spread in proportion to x",
        "a marked fifth ten times as spread",
        "an unmarked fifth ten times as spread",
    ):
        for tau in (0.5, 0.9):
            yield (
                f"| {design} | {tau} | "
                + " | ".join(f"{each:.1%}" for each in mean(spread_out, design, tau, 400))
                + " |"
            )


if __name__ == "__main__":
    for line in report(int(sys.argv[1]) if sys.argv[1:] else 500):
        print(line, flush=True)
