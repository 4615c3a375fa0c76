import numpy as np
import pandas as pd
import pytest

import logitkit as lk

DATA = {
    "dose": [1.0, 2, 3, 4, 5, 6],
    "y": [0, 0, 1, 0, 1, 1],
    "three": list("abcabc"),
    "same": ["yes"] * 6,
    "signed": [1, 1, -2, 1, 1, 1],
    "gaps": [1, 2, 3, None, 5, 6],
    "huge": [1, 2, 3, 4, np.inf, 6],
    "share": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6],
    "n": [2, 2, 2, 2, 2, 2],
}


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ doze", {}, 'Did you mean "dose"'),
        ("y ~ dose +", {}, "dose +"),
        ("same ~ dose", {}, 'only one class, "yes"'),
        ("share ~ dose", {}, 'For shares, give family="fractional"'),
        ("share ~ dose", {}, "give trials"),
        ("y ~ huge", {}, "row 4"),
        ("y ~ gaps", {"missing": "error"}, '"gaps" has no value at row 3'),
        ("y ~ dose", {"weights": "signed"}, '"signed" has -2 at row 2'),
        ("y ~ dose", {"weights": [1] * 6}, "name of a column"),
        ("y ~ dose", {"weights": "y"}, "is the target"),
        ("dose ~ share", {"trials": "n"}, '"dose" has 3 at row 2'),
        ("y ~ dose", {"event": "sick"}, "no such label"),
        ("y ~ dose", {"cov": "hc1"}, 'Did you mean "HC1"'),
        ("y ~ dose", {"alpha": -1}, "alpha must be"),
        ("y ~ dose", {"l1_ratio": 1}, "without a penalty"),
        ("y ~ dose", {"method": "firth", "cov": "HC0"}, "sandwich"),
        ("y ~ dose", {"wieghts": "n"}, 'Did you mean "weights"'),
        ("three ~ dose", {"offset": "share"}, "two labels"),
        ("three ~ dose", {"event": "a"}, "Use baseline"),
    ],
)
def test_bad_input_names_its_place(formula, options, said):
    with pytest.raises(lk.InputError) as refusal:
        lk.fit(formula, DATA, **options)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("data", "said"), [({"x": [], "y": []}, "no rows"), ({"x": [1, 2], "y": [0]}, '"y" has 1 rows, but "x" has 2')]
)
def test_a_table_without_rows_or_with_uneven_columns_is_refused(data, said):
    with pytest.raises(lk.InputError, match=said):
        lk.fit("y ~ x", data)


def test_a_files_header_may_be_in_another_case_but_a_frames_may_not(tmp_path):
    shouted = {"Y": DATA["y"], "DOSE": DATA["dose"], "N": DATA["n"], "LOG": DATA["share"]}
    pd.DataFrame(shouted).to_csv(tmp_path / "rows.csv", index=False)
    model = lk.fit("y ~ log(dose)", tmp_path / "rows.csv", weights="n")
    assert model.coef.equals(lk.fit("y ~ log(dose)", DATA, weights="n").coef)
    assert any('Took the column "DOSE"' in note for note in model.diagnosis.notes)
    with pytest.raises(lk.InputError, match='Did you mean "Y"'):
        lk.fit("y ~ DOSE", shouted)
