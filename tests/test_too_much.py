"""Too much input is refused with its cure, and Ctrl-C stops a cone solver. Both are tried in another process."""

import json
import signal
import subprocess
import sys
import threading
import traceback

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import cvxreg as cr
from cvxreg.cones import backends, size
from cvxreg.cones.compile import compile_function

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space and sends signals")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 5)), RNG.normal(size=60)
P, MANY = 20_000, 10**10
SQUARED = cr.SquaredLoss()


def cone_fit(fn, p=P):
    return cr.Model(SQUARED, cr.CustomPenalty(fn), lam=0.1).fit(RNG.normal(size=(20, p)), Y[:20], solver="conic")


def sorted_l1(b):
    return cp.dotsort(cp.abs(b), np.linspace(2, 1, b.size))


def nested(b, times, step):
    total = cp.abs(b[0])
    for _ in range(times):
        total = step(total)
    return total


def wide():
    return sp.random_array((60, 200_000), density=1e-3, rng=0, format="csc"), Y


TOO_MUCH = {
    "dotsort": (lambda: cone_fit(sorted_l1), "dotsort"),
    "to_cvxpy": (lambda: cr.Model(SQUARED, cr.CustomPenalty(sorted_l1)).to_cvxpy(np.ones((60, P)), Y), "dotsort"),
    "all pairs": (lambda: cone_fit(lambda b: cp.sum(cp.abs(b[:, None] - b[None, :]))), "fewer entries"),
    "centred": (lambda: cone_fit(lambda b: cp.norm1(b - cp.mean(b))), "variables of its own"),
    "convolution": (lambda: cone_fit(lambda b: cp.norm1(cp.convolve(np.ones(P), b))), "convolve"),
    "nuclear": (lambda: cone_fit(lambda b: cp.normNuc(cp.reshape(b, (200, 100), order="F"))), "normNuc"),
    "semidefinite": (lambda: cone_fit(lambda b: cp.trace(cp.Variable((3000, 3000), PSD=True)), 5), "Variable"),
    "doubling tree": (lambda: cone_fit(lambda b: nested(b, 40, lambda t: cp.maximum(t, 2 * t)), 5), "Python loop"),
    "deep tree": (lambda: cone_fit(lambda b: nested(b, 2000, cp.exp), 5), "nested too deeply"),
    "wide path": (lambda: cr.lasso().path(*wide(), n_lams=10_000), "n_lams"),
    "listed path": (lambda: cr.lasso().path(*wide(), ts=np.linspace(0, 1, 10_000)), "fewer lams or ts"),
    "long path": (lambda: cr.lasso().path(X, Y, n_lams=MANY), "n_lams"),
    "signal path": (lambda: cr.denoise_path(np.arange(1e6), cr.TotalVariation(), n_lams=10_000), "n_lams"),
    "cross-validation": (lambda: cr.cross_validate(cr.lasso(), *wide(), n_lams=10_000), "n_lams"),
    "leave one out": (lambda: cr.leave_one_out(cr.ridge(), X, Y, n_lams=MANY), "n_lams"),
    "folds": (lambda: cr.cross_validate(cr.lasso(), X, Y, cv=MANY), "fewer folds"),
    "resamples": (lambda: cr.bootstrap(cr.ols(), X, Y, n_resamples=MANY), "n_resamples"),
    "subsamples": (lambda: cr.stability_selection(cr.lasso(), X, Y, n_subsamples=MANY), "n_subsamples"),
    "knots": (lambda: cr.Additive(SQUARED, cr.Spline(0, knots=np.linspace(-1, 1, 10**5))).fit(X, Y), "fewer knots"),
    "degree": (lambda: cr.Additive(SQUARED, cr.Spline(0, degree=10**6)).fit(X, Y), "lower degree"),
    "centres": (lambda: cr.Additive(SQUARED, cr.Kernel(0, centres=MANY)).fit(X, Y), "fewer centres"),
    "classes": (lambda: cr.Model(cr.MultinomialLoss()).fit(np.arange(5e4), np.arange(50_000)), "regression loss"),
    "levels": (lambda: cr.quantile(np.linspace(0.1, 0.9, 10**4)).fit(*[np.arange(1e5)] * 2), "fewer at a time"),
}


def in_another_process(function):
    code = f"import json; from {__name__} import {function.__name__} as f; print(json.dumps(f()))"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


def refusals():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
    messages = {}
    for name, (call, _) in TOO_MUCH.items():
        try:
            call()
        except cr.InputError as error:
            messages[name] = str(error)
    return messages


def test_too_much_input_is_refused_with_its_cure():
    messages = in_another_process(refusals)
    for name, (_, cure) in TOO_MUCH.items():
        assert cure in messages[name]


def interruptions():
    """The calls from which Ctrl-C came out, for each solver. Unhindered, each runs for seconds."""

    def interrupted(work, entries, run=backends.interruptible):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        return run(work, entries)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    backends.interruptible, places = interrupted, {}
    backends._options = lambda solver, _: {
        "eps_abs": 1e-300,
        "eps_rel": 0,
        "max_iters" if solver == "SCS" else "max_iter": 10**6,
    }
    for solver, shape in {"OSQP": (200, 20), "SCS": (200, 20), "CLARABEL": (3000, 250)}.items():
        A = RNG.normal(size=shape)
        program = compile_function(lambda b, A=A: (cp.norm1(A @ b - A[:, 0] ** 3), []), shape[1:]).program
        try:
            backends.run_clarabel(program, 1e-15) if solver == "CLARABEL" else backends.run_cvxpy(program, 0, solver)
        except KeyboardInterrupt as error:
            places[solver] = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    return places


def test_ctrl_c_is_neither_swallowed_nor_held_up():
    places = in_another_process(interruptions)
    assert places.keys() == {"OSQP", "SCS", "CLARABEL"} and "join" in places["CLARABEL"]


@pytest.mark.parametrize(
    "fn",
    [
        cp.norm1,
        cp.tv,
        sorted_l1,
        lambda b: cp.sum_squares(np.ones((300, 200)) @ b - 1),
        lambda b: cp.norm1(sp.eye_array(200) @ b) + cp.sum_largest(b, 3),
        lambda b: cp.norm1(b - cp.mean(b)) + cp.norm2(cp.cumsum(b)),
        lambda b: cp.sum(cp.abs(b[:, None] - b[None, :])),
        lambda b: cp.sum(cp.logistic(cp.reshape(b, (50, 4), order="F").T @ np.ones((50, 30)))),
        lambda b: sum(cp.norm2(b[i : i + 5]) for i in range(0, 200, 5)),
    ],
)
def test_the_estimate_is_near_the_compiled_size(fn, monkeypatch):
    asked = []
    monkeypatch.setattr(size, "require_memory", lambda needed, *_: asked.append(needed / size.BYTES_PER_ENTRY))
    entries = compile_function(lambda b: (fn(b), []), (200,)).program.entries
    assert entries / 4 <= asked[0] <= 2 * entries + 2000
