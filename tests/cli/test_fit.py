import inspect
import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from logitkit.fitting.options import OPTIONS, FitOptions

FIT = "fit", "penguins.csv", "sex ~ species + bill_length_mm + body_mass_g"


def test_prints_the_summary_and_nothing_else(run, model):
    result = run(*FIT)
    assert (result.stdout, result.stderr) == (f"{model}\n", "")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--event female --reference species=Gentoo", {"event": "female", "reference": {"species": "Gentoo"}}),
        ("--weights year --weight-kind sampling", {"weights": "year", "weight_kind": "sampling"}),
        ("--offset bill_depth_mm --cov HC1", {"offset": "bill_depth_mm", "cov": "HC1"}),
        ("--cluster island", {"cluster": "island"}),
        ("--cluster island --cluster year --df 7.5", {"cluster": ["island", "year"], "df": 7.5}),
        ("--method firth", {"method": "firth"}),
        ("--alpha 2 --l1-ratio 0.5 --no-standardize", {"alpha": 2, "l1_ratio": 0.5, "standardize": False}),
        ("--na-values 3750,Chinstrap", {"na_values": ["3750", "Chinstrap"]}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_flags_are_the_options_of_the_library(run, flags, options):
    printed = json.loads(run(*FIT, *flags.split(), "--format", "json").stdout)
    assert printed == lk.fit(FIT[2], FIT[1], **options).summary().to_dict()


def test_target_with_spaces_and_a_numeric_event_from_standard_input(run):
    rows = "x,was cured\n1,0\n2,1\n3,0\n4,1\n"
    printed = json.loads(
        run("fit", "-", "--target", "was cured", "--event", "0", "--format", "json", stdin=rows).stdout
    )
    assert printed["event"] == 0
    assert printed["coef"]["x"] < 0


@pytest.mark.parametrize("flags", [("--holdout", "0.33", "--seed", "1"), ("--cv", "3")])
def test_judging_on_unseen_rows_still_saves_the_fit_to_all(run, model, flags):
    printed = json.loads(run(*FIT, *flags, "--costs", "1,5", "--save", "new.json", "--format", "json").stdout)
    assert printed["evaluation"]["auc"] > 0.9
    assert printed["evaluation"]["auc"] != model.evaluate("penguins.csv").auc
    assert lk.load("new.json").coef.equals(model.coef)


def test_a_warning_is_one_plain_sentence_that_names_flags(run):
    warned = run("fit", "-", "y ~ x", stdin="x,y\n1,0\n2,0\n3,1\n4,1\n").stderr
    assert warned.startswith("Warning: ")
    assert warned.count("--method firth") == 1
    assert ".py" not in warned


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("fit", "penguin.csv", "sex ~ ."), '"penguins.csv"'),
        (("fit", "penguins.csv", "sex ~ specie"), '"species"'),
        (("fit", "penguins.csv"), "--target"),
        ((*FIT, "--holdout", "nan"), "0 to 1"),
        ((*FIT, "--holdout", "0.2", "--cv", "5"), "not both"),
        ((*FIT, "--costs", "1,5"), "needs --holdout"),
        ((*FIT, "--cv", "5", "--costs", "1"), "such as 1,5"),
        ((*FIT, "--reference", "Gentoo"), "COLUMN=LEVEL"),
        ((*FIT, "--alpha", "much"), "a number or cv"),
        ((*FIT, "--na-values", "-99,9"), "one number or two"),
        ((*FIT, "--save", "./penguins.csv"), "overwrite the input"),
        (("fit", "*.csv", "sex ~ .", "--report", "penguins.csv"), "overwrite the input"),
        ((*FIT, "--save", "out", "--report", "out"), "different names"),
        (("fit", "absent.csv", "y ~ x", "--save", "no/model.json"), 'no folder "no"'),
        (("fit", "absent.csv", "y ~ x", "--report", "."), "is a folder"),
        (("fit", "penguins.csv", "sex ~ nothing", "--save", "model.json"), '"nothing"'),
        (("predict", "penguins.csv", "model.json"), "penguins.csv"),
        (("predict", "model.json", "penguins.csv", "-o", "model.json"), "overwrite the input"),
        (("predict", "model.json", "penguins.csv", "-o", "out.xlsx"), ".parquet"),
        (("predict", "model.json", "penguins.csv", "--keep", "yaer", "-o", "out.csv"), '"year"'),
        (("export", "model.json", "--to", "onnx", "--table", "t"), "--to sql"),
    ],
)
def test_bad_input_exits_2_with_advice_and_changes_no_file(run, arguments, words):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*arguments, status=2)
    assert words in result.stderr
    assert result.stdout == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "order", [["Adelie, Chinstrap,Gentoo"], ["Adelie", "--order", "Chinstrap", "--order", "Gentoo"]]
)
def test_an_ordinal_model_is_fitted_judged_saved_and_scored(run, order):
    formula = "species ~ bill_length_mm"
    wanted = lk.fit(formula, "penguins.csv", family="ordinal", order=["Adelie", "Chinstrap", "Gentoo"])
    flags = ["--family", "ordinal", "--order", *order, "--cv", "3", "--save", "ordinal.json", "--format", "json"]
    found = json.loads(run("fit", "penguins.csv", formula, *flags).stdout)
    assert (found["family"], found["thresholds"]) == ("ordinal", pytest.approx(wanted.thresholds.to_dict()))
    assert found["evaluation"]["accuracy"] > 0.6
    assert run("predict", "ordinal.json", "penguins.csv").stdout.startswith("prediction,p_Adelie,p_Chinstrap,p_Gentoo")
    assert "(--order)" in run("fit", "penguins.csv", formula, "--family", "ordinal", status=2).stderr


def test_every_option_is_an_argument_of_fit_with_the_same_default():
    parameters = inspect.signature(lk.fit).parameters
    assert {option.name: parameters[option.name].default for option in OPTIONS} == asdict(FitOptions())


@pytest.mark.parametrize(
    ("bars", "flags", "options"),
    [
        ("", "--family conditional --group island", {"family": "conditional", "group": "island"}),
        ("", "--absorb island --absorb year", {"absorb": ["island", "year"]}),
        (" + (1 | species)", "--quadrature 7", {"quadrature": 7}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_with_groups_is_fitted_saved_and_scored(run, bars, flags, options):
    formula = f"sex ~ body_mass_g{bars}"
    printed = run("fit", "penguins.csv", formula, *flags.split(), "--save", "groups.json", "--format", "json")
    model = lk.fit(formula, "penguins.csv", **options)
    assert json.loads(printed.stdout) == model.summary().to_dict()
    scores = pd.read_csv(io.StringIO(run("predict", "groups.json", "penguins.csv").stdout))
    np.testing.assert_allclose(scores.p_male, model.predict_proba("penguins.csv")["male"])
    assert ("new_species" in scores) == bool(bars)
