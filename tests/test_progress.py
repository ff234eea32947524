"""Long work shows a bar, even within a single step."""

import sys
from threading import Event

import numpy as np
import tqdm

import cvxreg as cr
from cvxreg.solve import run
from cvxreg.support import progress


def test_a_single_large_fit_shows_a_bar_before_it_ends(monkeypatch, capsys):
    shown, solve = Event(), run.solve_points

    class Bar(tqdm.tqdm):
        def __init__(self, **options):
            super().__init__(**options)
            shown.set()

    def once_shown(*arguments):
        assert shown.wait(30)
        return solve(*arguments)

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(tqdm, "tqdm", Bar)
    monkeypatch.setattr(run, "solve_points", once_shown)
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    cr.denoise(np.arange(200_000.0) // 1000, cr.TotalVariation())
    assert "0/1" in capsys.readouterr().err
