"""Data for the pictures, and ways to read what was drawn."""

from itertools import combinations

import numpy as np
import pandas as pd
import statsmodels.api as sm
from matplotlib.text import Text
from sklearn.datasets import load_diabetes

from tests.support import correlated

rng = np.random.default_rng(0)
X = correlated(80, 5)
Y = X @ [2.0, 0.5, -1.0, 0, 0] + 3 + rng.standard_normal(80)
PAIR, LEVELS = X[:, :2], [0.9, 0.1, 0.5]
WIDE = pd.DataFrame(rng.standard_normal((100, 200))).add_prefix("a rather long name for the column number ")
WIDE_Y = WIDE.iloc[:, :12].sum(axis=1) + rng.standard_normal(100)
CLASSES = np.array(list("abcde"))[WIDE.to_numpy()[:, :5].argmax(1)]
DIABETES, PROGRESS = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
KINDS = {"person": ["age", "sex"], "body": ["bmi", "bp"], "serum": [f"s{k}" for k in range(1, 7)]}
ENGEL = sm.datasets.engel.load_pandas().data


def line(ax, label):
    (found,) = [each for each in ax.lines if each.get_label() == label]
    return found.get_xydata()


def texts(items):
    return [each.get_text() for each in items]


def distance_to(point, corners):
    edges = np.roll(corners, -1, 0) - corners
    share = (((point - corners) * edges).sum(1) / np.maximum((edges**2).sum(1), 1e-300)).clip(0, 1)
    return np.hypot(*(corners + share[:, None] * edges - point).T).min()


def assert_legible(ax):
    ax.figure.canvas.draw()
    assert ax.get_xlabel() and ax.get_ylabel()
    tops = [each for each in ax.child_axes if each.get_xlabel()]
    ticks = [t for each in (ax, *tops) for t in each.get_xticklabels() if t.get_text()]
    low, high = sorted(ax.get_xlim())
    shown = [*ax.texts, *(t for t in ticks if low <= t.get_position()[0] <= high), ax.xaxis.label, ax.yaxis.label]
    shown += [t for each in (ax, *ax.child_axes) for t in each.get_yticklabels() if ax.containers]
    boxes = [Text.get_window_extent(text) for text in shown]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
