"""Fit a path on each fold's training rows, and score it on the fold's test rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxreg.data.folds import Select, Subset, total_weight
from cvxreg.data.moments import Moments, block_moments, merge
from cvxreg.data.rows import Block, chain, combine_some
from cvxreg.data.validated import Dataset, Unbuilt
from cvxreg.errors import InputError
from cvxreg.model import Model
from cvxreg.parts.losses import Loss
from cvxreg.parts.seen import Data
from cvxreg.selection.counted import narrowed
from cvxreg.selection.refit import Unfinished
from cvxreg.selection.sample import RawSample, Sample, in_parallel
from cvxreg.selection.saturated import saturated_loss
from cvxreg.selection.scoring import Scoring
from cvxreg.selection.splits import Splits
from cvxreg.solve.loss_budget.search import BelowLeastLoss
from cvxreg.support.arrays import Array
from cvxreg.support.memory import require_memory

MOST_FOLDS = 100
MOST_GRAM_ENTRIES = 1 << 26
LEAST_UNCANCELLED = 1e-6
"""Moments give a sum of squared residuals only while it keeps this share of the terms that cancel in it."""


class Folds:
    """Observations and their folds. For a sum of squares, one pass measures every fold for all fits and scores."""

    def __init__(self, sample: Sample, splits: Splits, loss: Loss, n_jobs: int | None) -> None:
        self.sample, self.splits, self.n_jobs = sample, splits, n_jobs
        self.n_folds = splits.count
        self.parts: list[Moments] | None = None
        if loss.is_squares and splits.partition and _moments_pay(sample, splits.count):
            require_memory(
                8.0 * (splits.count + 6) * sample.data.columns.count**2,
                "The folds' Gram matrices",
                "Use fewer folds or columns.",
            )
            with np.errstate(all="ignore"):  # values that are not finite are reported by the first fit
                parts = chain(sample.data.rows.reduce(partial(_fold_moments, splits), _merge_folds))
                self.sample = replace(sample, data=replace(sample.data, moments=merge(parts)))
            self.parts = parts

    def scores(self, model: Any, scoring: Scoring, options: dict[str, Any], path: Any) -> tuple[Array, Array]:
        """The score of each fold at each point of the path that `options` give, and each fold's total weight."""
        jobs = ((model, scoring, options, *self._sides(fold)) for fold in range(self.splits.count))
        results = in_parallel(_score_fold, self.sample, jobs, self.splits.count, self.n_jobs, "fold")
        scores, weights = map(np.array, zip(*results, strict=True))
        if np.isnan(scores).any():
            raise InputError(
                f"The score {scoring.name} is undefined on fold {np.isnan(scores).any(1).argmax()}. "
                "Use fewer or stratified folds, or another score."
            )
        return scores, weights

    def _sides(self, fold: int) -> tuple[Select, Select, Moments | None, Moments | None]:
        rows = self.splits.train(fold), self.splits.test(fold)
        if self.parts is None:
            return *rows, None, None
        return *rows, merge(self.parts[:fold] + self.parts[fold + 1 :]), self.parts[fold]

    def notes(self) -> list[str]:
        """Names the formula terms with a level that some fold is scored on but never fitted to."""
        columns, block = self.sample.data.columns, self.sample.data.block
        if columns.terms is None or block is None:
            return []
        random, levels = np.random.default_rng(0), {}
        for term, places in columns.by_term().items():
            part = block.X.columns(places).matrix
            if ((entries := part.data if sp.issparse(part) else part) == np.sign(entries)).all():
                levels[term] = np.unique(part @ random.random(len(places)), return_inverse=True)[1]
        folds = range(self.splits.count if levels else 0)
        rows = [(self.splits.train(fold)(block), self.splits.test(fold)(block)) for fold in folds]
        return [
            f"{term} has levels that the training rows of a fold lack. {count} held-out rows were scored with no "
            "effect learned for their level. Merge rare levels to avoid this."
            for term, level in levels.items()
            if (
                count := sum(
                    (np.bincount(level[train], minlength=len(level))[level[test]] == 0).sum() for train, test in rows
                )
            )
        ]


def _moments_pay(sample: Sample, count: int) -> bool:
    if isinstance(sample, RawSample) or sample.data.is_signal:
        return False
    if sample.data.block is None:
        return True
    X = sample.data.block.X
    tall = X.n * (count - 1) > 2 * count * X.p
    return tall and count <= MOST_FOLDS and count * X.p**2 <= min(8 * X.stored, MOST_GRAM_ENTRIES)


def _fold_moments(splits: Splits, block: Block) -> list[list[Moments]]:
    """For each fold, the moments of its test rows in this block, if it has any."""
    tests = (splits.test(fold)(block) for fold in range(splits.count))
    return [[block_moments(block.take(test).offset_removed(), gram=True)] if len(test) else [] for test in tests]


def _merge_folds(blocks: list[list[list[Moments]]]) -> list[list[Moments]]:
    return [combine_some(merge, list(fold)) for fold in zip(*blocks, strict=True)]


def fit_subset(
    sample: Sample, model: Any, select: Select, options: dict[str, Any], moments: Moments | None = None
) -> Any:
    """The path on the selected rows. A summed loss is scaled up to all rows, so that each lambda keeps its meaning."""
    some, loss = narrowed(sample, select), model.loss
    arguments = some.arguments(select, moments)
    if loss.reduction == "sum":
        known = sample.data.moments
        whole = sample.data.rows.total(total_weight)[0] if known is None else known.weight
        part = Subset(some.data.rows, select).total(total_weight)[0] if moments is None else moments.weight
        if isinstance(sample, RawSample):
            weight = arguments["sample_weight"]
            arguments["sample_weight"] = whole / part * (1.0 if weight is None else np.asarray(weight, float))
        else:
            loss = loss * float(loss.finish(whole)[0] / loss.finish(part)[0])
            model = model.with_loss(loss) if isinstance(model, Model) else model.replace(loss=loss)
    try:
        return model.path(**arguments, **options)
    except BelowLeastLoss as error:  # a budget that all rows meet may be too tight for some, which get their tightest
        if "ts" not in options or options.get("budget") not in (None, model.loss_budget):
            raise
        return model.path(**arguments, **options | {"ts": np.maximum(options["ts"], error.least)})


def _score_fold(
    sample: Sample,
    model: Any,
    scoring: Scoring,
    options: dict[str, Any],
    fitted: Select,
    held: Select,
    train: Moments | None,
    test: Moments | None,
) -> tuple[Array, float]:
    """The fold's scores and weight. Where a refit has no minimum, the score is the worst possible."""
    try:
        return _score_path(sample, fit_subset(sample, model, fitted, options, train), scoring, fitted, held, test)
    except Unfinished as stop:
        if not len(stop.lams):
            raise
        path = fit_subset(sample, model, fitted, options | {"lams": stop.lams}, train)
    scores = np.full(len(options["lams"]), -np.inf if scoring.greater_is_better else np.inf)
    scores[np.isin(options["lams"], path.lams)], weight = _score_path(sample, path, scoring, fitted, held, test)
    return scores, weight


def _score_path(
    sample: Sample, path: Any, scoring: Scoring, fitted: Select, held: Select, test: Moments | None
) -> tuple[Array, float]:
    if scoring.jointly is not None:
        sides = (narrowed(sample, side).predictions(path, side, lambda *both: both)[0] for side in (fitted, held))
        return scoring.jointly(*sides)
    if scoring.is_squares and test is not None and (squares := _squares(path, test)) is not None:
        return scoring.finish(squares / (2 * test.weight)), test.weight
    sample = narrowed(sample, held)
    if scoring.per_row is not None:
        sums, weights = zip(*sample.predictions(path, held, partial(_sums, scoring)), strict=True)
        return scoring.finish(np.sum(sums, 0) / sum(weights)), sum(weights)
    etas, ys, ws = zip(*sample.predictions(path, held, lambda block, etas: (etas, block.y, block.weight)), strict=True)
    y, weight = np.concatenate(ys), None if ws[0] is None else np.concatenate(ws)
    if scoring.whole is None:
        assert scoring.at_once is not None
        scores: Any = scoring.at_once(np.hstack(etas), y, np.ones(len(y)) if weight is None else weight)
    else:
        X = _columns_of(sample, held)
        scores = [scoring.whole(fit, X, eta, y, weight) for fit, eta in zip(path, np.hstack(etas), strict=True)]
    return np.array(scores), len(y) if weight is None else weight.sum()


def _sums(scoring: Any, block: Block, etas: Array) -> tuple[Array, float]:
    if scoring.own is not None:
        rows = (loss := scoring.own.seeing(Data(block))).on(block.y, compare=False)
        floor = None if rows.is_whole else partial(saturated_loss, loss)
        scoring = replace(scoring, per_row=lambda y: rows.values_at_each, least=floor)
    least = 0.0 if scoring.least is None else scoring.least(block.y)
    return (scoring.per_row(block.y)(etas) - least) @ block.weight_or_ones, block.total_weight


def _columns_of(sample: Sample, select: Select) -> Any:
    """The selected rows of X as `predict` takes them, or None if they are streamed."""
    if sample.data.block is None:
        return None
    X = sample.arguments(select)["X"] if sample.raw is None else sample.raw.take(select(sample.data.block))
    if not isinstance(X, Dataset):
        return X.frame if isinstance(X, Unbuilt) else X
    matrix = X.rows.collect("").X.matrix
    if X.columns.names is None or sp.issparse(matrix):
        return matrix
    import pandas as pd

    return pd.DataFrame(matrix, columns=list(X.columns.names))


def _squares(path: Any, test: Moments) -> Array | None:
    """The weighted sum of squared residuals at each point, unless too many of its digits would cancel."""
    assert test.gram is not None
    count, p = path.coefs.shape[:2]
    slopes = np.moveaxis(path.coefs.reshape(count, p, -1), 1, 2)
    width = slopes.shape[1]
    lines = np.concatenate([slopes, np.broadcast_to(-np.eye(width), (count, width, width))], 2).reshape(-1, p + width)
    shifts = lines @ test.mean + path.intercepts.ravel()
    squares = np.einsum("ij,ij->i", lines @ test.gram, lines) + test.weight * shifts**2
    if (squares < LEAST_UNCANCELLED * (lines**2 @ test.squares)).any():
        return None
    return squares.reshape(count, width).sum(1)
