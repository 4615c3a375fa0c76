"""The files in pickles/ are a promise: add to them, and never rewrite them."""

import json
import pickle
import pickletools
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from logitkit.deploy.stored import migration
from tests.deploy.kept import numbers
from tests.deploy.models import CASES, fitted, new_rows, quiet, rows

FOLDER = Path(__file__).with_name("pickles")
ESTIMATORS = {
    "logistic": lambda: lk.LogisticRegression(alpha=0),
    "tuned": lambda: lk.LogisticRegressionCV(alphas=3),
    "descent": lambda: lk.GradientDescentClassifier(n_iterations=20, batch_size=50, random_state=0),
    "ordinal": lambda: lk.OrdinalLogisticRegression(alpha=0),
    "gaussian": lambda: lk.GaussianClassifier("separate"),
}


def fitted_estimator(name):
    frame = rows()[["x", "z"] if name == "gaussian" else ["x", "z", "g"]]
    return quiet(ESTIMATORS[name]().fit, frame, rows().c), frame


def modules_named(data):
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    return {text for text in texts if text.startswith("logitkit.")}


def test_pickles_from_the_first_release_still_predict_the_same(tmp_path):
    wanted = json.loads((FOLDER / "expected.json").read_bytes())
    model, estimator = (pickle.loads((FOLDER / f"{name}.pickle").read_bytes()) for name in ("model", "estimator"))
    frame = pd.DataFrame(wanted["rows"])
    model.save(tmp_path / "model.json")
    for opened in model, lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        got = opened.predict_proba(frame.assign(g=frame.g.str.upper()))
        np.testing.assert_allclose(got.iloc[:, 1], wanted["model"], 1e-13)
    for got in estimator.predict_proba(frame[["x", "g"]]), estimator.model_.predict_proba(frame).to_numpy():
        np.testing.assert_allclose(got[:, 1], wanted["estimator"], 1e-13)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/*.pickle")), ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_stored_estimator_opens_whole(file):
    wanted = json.loads(file.with_name("expected.json").read_bytes())
    stored, frame = pickle.loads(file.read_bytes()), pd.DataFrame(wanted["rows"])
    for opened in stored, pickle.loads(pickle.dumps(stored)):
        got = opened.predict_proba(frame[opened.feature_names_in_])
        np.testing.assert_allclose(got, wanted[file.stem], 1e-13)
        if hasattr(opened, "diagnosis_"):
            assert opened.diagnosis_.converged
            np.testing.assert_allclose(opened.model_.predict_proba(frame), got, 1e-13)
        if hasattr(opened, "history_"):
            opened.partial_fit(frame[opened.feature_names_in_], [1] * len(frame))
            assert opened.history_.iterations.tolist() == list(range(22))


@pytest.mark.parametrize(
    ("release", "name"),
    [(file.stem, name) for file in sorted(FOLDER.glob("*_release.json")) for name in json.loads(file.read_bytes())],
)
def test_whatever_a_release_could_pickle_gives_the_same_numbers(release, name):
    pickled = pickle.loads((FOLDER / f"{release}.pickle").read_bytes())[name]
    if b"StringDtype" in pickled and pd.__version__ < "2.3":
        pytest.skip("it holds a frame of pandas 3, which an older pandas cannot open")
    stored = pickle.loads(pickled)
    wanted = json.loads((FOLDER / f"{release}.json").read_bytes())[name]
    for opened in stored, pickle.loads(pickle.dumps(stored)):
        np.testing.assert_allclose(numbers(opened), wanted, 1e-12)


def test_every_class_that_a_release_named_is_found():
    for module, names in migration._PICKLED_NAMES.items():
        for name in names.split():
            assert isinstance(pickle.loads(f"clogitkit.{module}\n{name}\n.".encode()), type)


def test_an_old_model_opens_in_a_new_process_without_the_heavy_libraries():
    code = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb')); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, FOLDER / "model.pickle"], text=True).split()
    assert not {"numba", "scipy", "sklearn"} & set(loaded)


def test_errors_and_warnings_show_under_their_public_names():
    with pytest.raises(lk.InputError) as raised:
        lk.fit("y ~ x", rows(), no_such_option=1)
    for error in raised.value, lk.InputError("text"), lk.SeparationWarning("text"):
        assert traceback.format_exception_only(error)[0].startswith(f"logitkit.{type(error).__name__}: ")
        assert not modules_named(data := pickle.dumps(error.with_traceback(None)))
        assert type(pickle.loads(data)) is type(error)


def test_a_model_pickled_as_plain_data_is_that_of_its_file():
    stored, saved = (
        (FOLDER / "ordinal_model.pickle").read_bytes(),
        lk.load(FOLDER.with_name("version_2") / "ordinal.json"),
    )
    assert pickle.loads(stored).summary().to_dict() == saved.summary().to_dict()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimators_pickle_names_no_private_module(name):
    estimator, frame = fitted_estimator(name)
    data = pickle.dumps(estimator)
    assert not modules_named(data)
    np.testing.assert_array_equal(pickle.loads(data).predict_proba(frame), estimator.predict_proba(frame))


@pytest.mark.parametrize("case", CASES)
def test_a_models_pickle_names_no_private_module(case):
    model = fitted(case)
    data = pickle.dumps(model)
    assert not modules_named(data)
    opened = pickle.loads(data)
    assert str(opened) == str(model)
    pd.testing.assert_frame_equal(*(quiet(each.predict_proba, new_rows(), unseen="nan") for each in (opened, model)))


@pytest.mark.parametrize("release", ["first_release", "second_release"])
def test_an_old_path_predicts_as_a_new_one_does(release):
    old = pickle.loads(pickle.loads((FOLDER / f"{release}.pickle").read_bytes())["path"])
    frame = rows()[["x", "z", "g"]]
    wanted = lk.path(frame, rows().y, alphas=old.alphas).predict_proba(frame)
    np.testing.assert_allclose(old.predict_proba(frame), wanted, atol=1e-5)
    with pytest.raises(lk.InputError, match="same order"):
        old.predict_proba(frame[["z", "x", "g"]])
