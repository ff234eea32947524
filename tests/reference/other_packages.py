"""Calls to glmnet and quantreg. `python -m tests.reference.other_packages path/to/Rscript` records their outputs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

OUTPUTS = Path(__file__).with_suffix(".json")
EXACT = "control = list(thresh = 1e-22, maxit = 1e7, epsnr = 1e-14)"


def data():
    """The first 120 rows and 6 columns of the diabetes data, with responses for each family."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X, y, row = X[:120, :6], y[:120], np.arange(120)
    responses = {"y": y, "high": 1.0 * (y > 130), "grade": np.digitize(y, [100, 180]), "count": y // 40}
    return {"X": X, **responses, "w": 1.0 + row % 4, "o": 10.0 * (row % 5)}


GLMNET = {
    "lasso": ("y, lambda = 4", "y", {"lam": 4}),
    "ridge": ("y, lambda = 30, alpha = 0", "y", {"lam": 30, "alpha": 0}),
    "elastic net": ("y, lambda = 6, alpha = 0.3", "y", {"lam": 6, "alpha": 0.3}),
    "family object": (
        "y, lambda = 2, alpha = 0.3, family = gaussian()",
        "y",
        {"lam": 2, "alpha": 0.3, "family": "gaussian()"},
    ),
    "unstandardized": (
        "y, lambda = 20, alpha = 0.5, standardize = FALSE",
        "y",
        {"lam": 20, "alpha": 0.5, "standardize": False},
    ),
    "no intercept": (
        "y, lambda = 6, alpha = 0.5, intercept = FALSE",
        "y",
        {"lam": 6, "alpha": 0.5, "intercept": False},
    ),
    "weights and offset": (
        "y, lambda = 6, alpha = 0.5, weights = w, offset = o",
        "y",
        {"lam": 6, "alpha": 0.5, "sample_weight": "w", "offset": "o"},
    ),
    "penalty factors": (
        "y, lambda = 6, alpha = 0.5, penalty.factor = c(0, 1, 5, 2, 1, 3)",
        "y",
        {"lam": 6, "alpha": 0.5, "penalty_factor": [0, 1, 5, 2, 1, 3]},
    ),
    "binomial": (
        "high, lambda = 0.05, alpha = 0.5, family = 'binomial'",
        "high",
        {"lam": 0.05, "alpha": 0.5, "family": "binomial"},
    ),
    "poisson": (
        "count, lambda = 0.2, alpha = 0.5, family = 'poisson', weights = w",
        "count",
        {"lam": 0.2, "alpha": 0.5, "family": "poisson", "sample_weight": "w"},
    ),
    "multinomial": (
        "grade, lambda = 0.05, alpha = 0.5, family = 'multinomial'",
        "grade",
        {"lam": 0.05, "alpha": 0.5, "family": "multinomial"},
    ),
}
"""R's arguments, the response, and the same arguments for `from_glmnet`."""

QUANTREG = {
    "median": ("lambda = 30", {"lam": 30}),
    "upper": ("lambda = 60, tau = 0.8", {"lam": 60, "tau": 0.8}),
}

CALLS = {name: f"glmnet(X, {arguments}, {EXACT})" for name, (arguments, _, _) in GLMNET.items()} | {
    name: f"rq(y ~ X, method = 'lasso', {arguments}, eps = 1e-10)" for name, (arguments, _) in QUANTREG.items()
}


def record(rscript):
    """Write each call's coefficients, intercept first, with the versions that made them."""
    lines = ["suppressMessages({library(glmnet); library(quantreg)})"]
    lines += [f"{name} <- scan(text = '{' '.join(map(str, v.T.flat))}', quiet = TRUE)" for name, v in data().items()]
    lines += ["X <- matrix(X, ncol = 6)", "cat(R.version.string, 'glmnet', format(packageVersion('glmnet')), '')"]
    lines += ["cat('quantreg', format(packageVersion('quantreg')), '\\n')"]
    lines += [f"cat(sprintf('%.12g', unlist(lapply(c(coef({c})), as.numeric))), '\\n')" for c in CALLS.values()]
    run = subprocess.run([rscript, "-"], input="\n".join(lines), stdout=subprocess.PIPE, text=True, check=True)
    versions, *outputs = run.stdout.splitlines()
    found = {call: list(map(float, line.split())) for call, line in zip(CALLS.values(), outputs, strict=True)}
    entries = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in {"versions": versions.strip(), **found}.items()]
    OUTPUTS.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1])
