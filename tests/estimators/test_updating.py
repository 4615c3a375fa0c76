"""`partial_fit`, against one fit to all the rows and against its definition."""

import copy
import gc
import io
import pickle
import warnings
import weakref
from functools import cache
from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import log_loss

import logitkit as lk
from logitkit.fitting.updating import past, update
from logitkit.fitting.updating.curvature import Brief

N = 10_000  # Rows to fit. As many again are held out.


def with_labels(X, values, n_classes, strength=2):
    rng = np.random.default_rng(1)
    logits = values @ rng.normal(size=(values.shape[1], n_classes))
    logits = (logits - logits.mean(axis=0)) * strength / logits.std(axis=0) / 2**0.5
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@cache
def problem(kind, n_classes=2):
    rng = np.random.default_rng(0)
    if kind == "dense":
        values = rng.normal(size=(2 * N, 12)) + rng.normal(size=(2 * N, 1))
        return with_labels(values + np.eye(1, 12) * 1.7e9, values, n_classes)  # One column is like a timestamp.
    if kind == "wide":
        values = rng.standard_normal((2 * N, 600 // n_classes), np.float32)
        return with_labels(values, values, n_classes)
    if kind == "hashed":
        places = rng.zipf(1.3, 2 * N * 5) * 2654435761 % 2**16
        X = sparse.csr_array((np.ones(len(places)), places, np.arange(2 * N + 1) * 5), (2 * N, 2**16))
        return with_labels(X, X, n_classes)
    # New shops open all the time. With "many shops" they soon outgrow a whole Hessian.
    opened = np.minimum(np.arange(2 * N) / N, 1) * (1500 if kind == "many shops" else 40) + 2
    shop, x = (rng.random(2 * N) * opened).astype(int), rng.normal(size=2 * N)
    frame = pd.DataFrame({"shop": [f"s{each}" for each in shop], "x": x, "day": rng.choice(["Mon", "Sat"], 2 * N)})
    return with_labels(frame, sparse.hstack([sparse.eye_array(1502).tocsr()[shop], x[:, None]]), n_classes)


def in_batches(model, X, y, edges=range(0, N + 1, N // 10), **more):
    for start, stop in pairwise(edges):
        model.partial_fit(X[start:stop], y[start:stop], **more)
    return model


def keep_whole_up_to(size, monkeypatch):
    monkeypatch.setattr(update, "MOST_WHOLE", size)
    monkeypatch.setattr(past, "MOST_WHOLE", size)


def estimator(**settings):
    return lk.LogisticRegression(handle_unknown="ignore", **settings)


def held_out(model, X, y):
    return log_loss(y[N:], model.predict_proba(X[N:]))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kind", ["dense", "wide", "hashed", "shops", "many shops"])
def test_ten_batches_lose_under_a_hundredth_against_one_fit(kind, n_classes, monkeypatch):
    keep_whole_up_to(250, monkeypatch)  # So that small problems reach the brief form.
    X, y = problem(kind, n_classes)
    whole, afresh = estimator().fit(X[:N], y[:N]), in_batches(estimator(), X, y)
    after_fit = in_batches(estimator().fit(X[: N // 2], y[: N // 2]), X, y, range(N // 2, N + 1, N // 10))
    for model in afresh, after_fit:
        assert held_out(model, X, y) < 1.01 * held_out(whole, X, y)
        assert model.diagnosis_.converged
        assert model.coef_.shape == whole.coef_.shape
    if "shops" in kind:
        assert afresh.coef_names_.tolist() == whole.coef_names_.tolist()
    np.testing.assert_allclose(afresh.coef_.sum(axis=0) * (n_classes > 2), 0, atol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_an_update_is_the_mode_under_the_laplace_prior(intercept):
    """The ridge is so weak that the curvature is that of the first fit itself."""
    X, y = problem("dense")
    X, y, weight, offset = X[:600, 1:4], y[:600], np.arange(600) % 3, X[:600, 5] / 2
    model, rows = estimator(alpha=1e-6, fit_intercept=intercept), np.c_[np.ones((600, int(intercept))), X]
    model.partial_fit(X[:400], y[:400], sample_weight=weight[:400], offset=offset[:400])
    mean = np.append(model.intercept_[:intercept], model.coef_)
    p = expit(rows[:400] @ mean + offset[:400])
    precision = rows[:400].T * weight[:400] * p * (1 - p) @ rows[:400]

    def objective(theta):
        z = rows[400:] @ theta + offset[400:]
        return weight[400:] @ (np.logaddexp(0, z) - y[400:] * z) + (theta - mean) @ precision @ (theta - mean) / 2

    model.partial_fit(X[400:], y[400:], sample_weight=weight[400:], offset=offset[400:])
    found = np.append(model.intercept_[:intercept], model.coef_)
    np.testing.assert_allclose(found, minimize(objective, mean).x, atol=5e-5)


@settings(max_examples=10)
@given(st.sampled_from([1, 3]), st.integers(0, 99), st.floats(0, 1))
def test_a_brief_curvature_and_its_marginal_are_those_of_its_matrix(n_logits, seed, excess):
    rng, present = np.random.default_rng(seed), np.array([0, 2, 5])
    means, theta, vector = rng.normal(size=(3, n_logits, 7))
    brief, ridge = Brief(rng.random(n_logits), means, rng.random(means.shape), excess), np.full(7, 0.3)
    precision, covariance = (
        brief.precision(ridge, theta, True),
        np.linalg.inv(brief.in_whole(theta).precision(ridge, theta, True).matrix),
    )
    np.testing.assert_allclose(precision.solve(vector).ravel(), covariance @ vector.ravel(), atol=1e-10)
    own, (marginal, extended) = (np.arange(n_logits)[:, None] * 7 + present).ravel(), precision.marginal(present)
    pull = np.linalg.solve(covariance[np.ix_(own, own)], vector.ravel()[own])
    np.testing.assert_allclose(marginal.times(vector[:, present]).ravel(), pull, atol=1e-10)
    np.testing.assert_allclose(extended(vector[:, present]).ravel(), covariance[:, own] @ pull, atol=1e-10)


@pytest.mark.parametrize("kind", ["dense", "hashed", "shops"])
def test_a_first_batch_is_a_fit_and_a_pickle_goes_on_alike(kind):
    X, y = problem(kind, 4)
    fitted, first = estimator().fit(X[:900], y[:900]), estimator().partial_fit(X[:900], y[:900])
    np.testing.assert_array_equal(first.coef_, fitted.coef_)
    for model in fitted, first:
        stored = pickle.loads(pickle.dumps(model))
        for each in model, stored:
            each.partial_fit(X[900:1500], y[900:1500])
        np.testing.assert_array_equal(stored.coef_, model.coef_)


@pytest.mark.parametrize("n_rows", [300, 5000])
def test_no_row_leaves_by_a_pickle_a_copy_or_a_file(n_rows, tmp_path):
    """Most entries are 0, so that centring leaves the others as they are."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 12)) * (np.arange(n_rows) % 5 == 1)[:, None]
    model, file = estimator().fit(X, rng.random(n_rows) < 0.5), io.BytesIO()

    def n_leaked(stored):
        starts = (np.frombuffer(stored, float, (len(stored) - at) // 8, at) for at in range(8))
        return sum(np.isin(X[X != 0], values).sum() for values in starts)

    def raw(fitted):
        """What it holds, without the hooks that pickling has."""
        held = fitted._past
        return pickle.dumps(held.problem.source.whole.X.to_array() if hasattr(held, "problem") else held)

    assert n_leaked(raw(model)) > 500
    joblib.dump(model, file)
    for stored in pickle.dumps(model), file.getvalue(), raw(copy.copy(model)), raw(copy.deepcopy(model)):
        assert n_leaked(stored) <= 12  # A column's centre is one of its values.
    model.model_.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 8000


@pytest.mark.parametrize("n_rows", [200, N])
@pytest.mark.parametrize("kind", ["dense", "sparse", "mostly empty"])
def test_a_fit_does_not_keep_the_users_arrays_alive(kind, n_rows):
    X, y = problem("dense")
    X, y, weight = X[:n_rows, 1:].copy(), y[:n_rows].astype(float), np.ones(n_rows)
    if kind != "dense":
        X = sparse.csr_array(X * (X > 1))
        X.resize(n_rows, 2**16 if kind == "mostly empty" else 11)
    model = estimator().fit(X, y, weight)
    watched = [weakref.ref(each) for each in (X if kind == "dense" else X.data, y, weight)]
    del X, y, weight
    if any(each() is not None for each in watched):
        gc.collect()
    assert all(each() is None for each in watched)
    assert hasattr(model, "partial_fit")


@pytest.mark.parametrize(
    ("kind", "n_classes", "size", "settings"),
    [
        ("dense", 2, 300, {}),
        ("dense", 2, 7, {}),
        ("dense", 4, 300, {}),
        ("dense", 30, 300, {}),
        ("hashed", 2, 300, {"fit_intercept": False}),
    ],
)
def test_rows_sorted_by_class_are_refused_and_change_nothing(kind, n_classes, size, settings):
    X, y = problem(kind, n_classes)
    order, model = np.argsort(y[: min(3000, 60 * size)], kind="stable"), estimator(**settings)
    batches = np.array_split(order, len(order) // size)
    with pytest.raises(lk.InputError, match="in order of class"), warnings.catch_warnings():  # noqa: PT012
        warnings.simplefilter("ignore", lk.DataWarning)
        for rows in batches:
            before = pickle.dumps(model)
            model.partial_fit(X[rows], y[rows], classes=range(n_classes))
    assert pickle.dumps(model) == before
    model.set_params(forget=0.5).partial_fit(X[rows], y[rows])


@pytest.mark.parametrize(("kind", "intercept"), [("dense", True), ("hashed", True), ("hashed", False)])
def test_rows_that_are_only_roughly_in_order_of_class_are_refused_too(kind, intercept):
    X, y = problem(kind)
    order = np.argsort(y[:N] + np.random.default_rng(0).normal(0, 0.55, N))
    with pytest.raises(lk.InputError, match="class 0 come early"), pytest.warns(lk.DataWarning, match="may be far"):
        in_batches(estimator(fit_intercept=intercept), X[order], y[order])


def test_rows_sorted_by_a_strong_column_and_a_late_rare_class_come_near_one_fit():
    X, y = problem("dense")
    order = np.argsort(estimator().fit(X[N:], y[N:]).decision_function(X[:N]))
    rare = np.where((np.arange(2 * N) > N / 2) & (X[:, 1] > 3.3), 2, y)
    for rows, target in (order, y), (np.arange(N), rare):
        model = in_batches(estimator(), X[rows], target[rows], classes=np.unique(target))
        assert held_out(model, X, target) < 1.01 * held_out(estimator().fit(X[:N], target[:N]), X, target)


def test_a_first_batch_of_one_class_brings_a_caution_until_later_ones_mend_it():
    X, y = problem("dense")
    order = np.argsort(~((y[:N] == 0) & (np.cumsum(y[:N] == 0) <= 1000)), kind="stable")
    order[1000:] = np.random.default_rng(0).permutation(order[1000:])
    with pytest.warns(lk.DataWarning, match="may be far from one fit"):
        model = in_batches(estimator(), X[order], y[order], classes=[0, 1])
    assert not model.diagnosis_.cautions
    assert held_out(model, X, y) < held_out(estimator().fit(X[order[1000:]], y[order[1000:]]), X, y)


def test_the_rows_of_a_fit_may_be_overwritten_before_the_update():
    X, y = problem("dense")
    buffer = X[:500].copy()
    reused, plain = estimator().fit(buffer, y[:500]), estimator().partial_fit(X[:500], y[:500])
    buffer[:] = X[500:1000]
    np.testing.assert_allclose(
        reused.partial_fit(buffer, y[500:1000]).coef_, plain.partial_fit(buffer, y[500:1000]).coef_
    )


@pytest.mark.parametrize("forget", [0, 0.5])
@pytest.mark.parametrize("most_whole", [1000, 0])
def test_forgetting_is_a_fit_with_lighter_weights_for_older_rows(forget, most_whole, monkeypatch):
    keep_whole_up_to(most_whole, monkeypatch)
    X, y = problem("wide")
    X, y = X[:, :5], np.where(np.random.default_rng(0).logistic(size=2 * N) < X[:, 0] / 2, 1, 0)
    whole = estimator(alpha=100).fit(X[:N], y[:N], forget ** (9 - np.arange(N) // 1000))
    model = in_batches(estimator(alpha=100, forget=forget), X, y)
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=0.005 if forget else 1e-5)


@pytest.mark.parametrize(("kind", "n_classes"), [("dense", 2), ("dense", 4), ("hashed", 2)])
def test_batches_may_have_one_class_or_one_row(kind, n_classes):
    X, y = problem(kind, n_classes)
    order = np.r_[np.argsort(y[:60], kind="stable"), 60 : 2 * N]
    X, y, edges = X[order], y[order], [0, 10, *range(11, 60, 7), *range(60, 70), *range(1000, N + 1, 1000)]
    model = in_batches(estimator(), X, y, edges, classes=range(n_classes))
    assert held_out(model, X, y) < 1.01 * held_out(estimator().fit(X[:N], y[:N]), X, y)


def test_soft_labels_and_class_weights_mean_what_they_do_in_a_fit():
    X, y = problem("dense", 4)
    for target, chosen in (0.1 + 0.6 * np.eye(4)[y], {"soft_labels": True}), (y, {"class_weight": {0: 3}}):
        whole, model = estimator(**chosen).fit(X[:N], target[:N]), in_batches(estimator(**chosen), X, target)
        np.testing.assert_allclose(model.predict_proba(X[N:]), whole.predict_proba(X[N:]), atol=0.015)


def test_the_model_counts_all_rows_and_scores_alike(tmp_path):
    X, y = problem("shops")
    model, whole = in_batches(estimator(), X, y), estimator().fit(X[:N], y[:N])
    model.model_.save(tmp_path / "model.json")
    opened = lk.load(tmp_path / "model.json")
    assert (opened.n_used, opened._record.classes.totals) == (N, tuple(np.bincount(y[:N])))
    np.testing.assert_allclose(opened.predict_proba(X[N:]), model.predict_proba(X[N:]))
    np.testing.assert_allclose(opened._record.estimate.means, whole.model_._record.estimate.means)
    assert "updated in batches" in str(opened)


def test_an_update_that_runs_out_of_steps_warns():
    X, y = problem("dense")
    model = estimator().fit(X[:100], y[:100]).set_params(max_iter=1)
    with pytest.warns(lk.ConvergenceWarning, match="did not converge in 1 iteration"):
        assert not model.partial_fit(X[100:900], y[100:900]).diagnosis_.converged


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"alpha": 0}, "needs a ridge"),
        ({"l1_ratio": 0.5}, "l1_ratio=0"),
        ({"penalty_factor": [0, 1]}, "every column"),
        ({"bounds": (0, 1)}, "bounds"),
        ({"standardize": True}, "Scale X first"),
        ({"class_weight": "balanced"}, "as a dict"),
    ],
)
def test_other_models_have_no_partial_fit_and_say_why(settings, words):
    model = estimator(**settings)
    assert not hasattr(model, "partial_fit")
    with pytest.raises(lk.InputError, match=words):
        model.partial_fit([[0, 1], [1, 0]], [0, 1])


def test_a_bad_batch_is_refused_and_changes_nothing():
    X, y = problem("shops")
    with pytest.raises(lk.InputError, match=r"classes=\[0, 1\]"):
        estimator().partial_fit(X[:5], [1] * 5)
    model, new, labels = estimator().partial_fit(X[:500], y[:500]), X[5000:5005], y[:5]
    before = pickle.dumps(model)
    for arguments, words in [
        ((new.assign(x=[0, 0, np.nan, 0, 0]), labels), 'row 2, column "x"'),
        ((new, [0, 1, 2, 0, 1]), "not among the classes"),
        ((new, labels, [0, 1, 2]), "classes must stay"),
        ((new, np.eye(5, 3, dtype=int)), "one label for each row"),
        ((new[["x", "shop", "day"]], labels), "feature names"),
    ]:
        with pytest.raises(lk.InputError, match=words):
            model.partial_fit(*arguments)
    assert pickle.dumps(model) == before
    with pytest.raises(lk.InputError, match="forget must be a number, from 0 to 1"):
        model.set_params(forget=2).partial_fit(new, labels)
    model.coef_ = np.zeros((1, 2))
    with pytest.raises(lk.InputError, match="coef_ has 2 columns"):
        model.set_params(forget=1).partial_fit(new, labels)
    with pytest.raises(lk.InputError, match="cannot go on from this coef_"):
        model.set_params(l1_ratio=1).fit(X[:500], y[:500]).set_params(l1_ratio=0).partial_fit(new, labels)
