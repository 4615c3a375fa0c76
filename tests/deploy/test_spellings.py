"""However a label is spelled, an export gives it Python's score or none, and never another level's."""

import unicodedata

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sqlglot

import logitkit as lk
from logitkit.data.cells.spellings import tidy
from logitkit.deploy.spellings import UNTIDY
from tests.deploy.models import quiet

LEVELS = {
    "words": ["placebo", "Low dose", "École", "Acme Inc."],
    "codes": ["mW", "kW", "aB3x", "(a|b)*"],
    "answers": ["yes", "no"],
    "numerals": ["7", "2.5", "none"],
    "days": ["2024-01-01", "2024-02-01 09:30:00", "never"],
}
USES = {
    "test": ('y ~ I(v == "{}")', "nan"),
    "reference": ("y ~ C(v)", "reference"),
    "unscored": ("y ~ C(v)", "nan"),
    "group": ("y ~ (1 | v)", "nan"),
}
NEW = ["other", "McDonald", "Other Ltd.", "北京", "8", "2025-01-01"]


def variants(text):
    cased = [text.lower(), text.upper(), text.title(), text.swapcase(), text[:-1] + text[-1].upper()]
    padded = [f"{own}{pad}" for own in (text, text.upper()) for pad in (" ", "\t", "\n", "\xa0", "\u200b", ".")]
    wide = "".join(chr(ord(c) + 0xFEE0) if c.isascii() and c.isalnum() else c for c in text)
    inside = [text.replace(" ", "  "), text.replace(" ", "\xa0"), unicodedata.normalize("NFD", text), text.rstrip(".")]
    as_value = [f"+{text}", f"{text}.0", f"{text}0", f"{text}e0", f"{text} 00:00", text.removesuffix(":00")]
    return [*cased, *padded, f" {text}", f'="{text}"', wide, *inside, *as_value]


def in_onnx(model, cells, unseen):
    session = onnxruntime.InferenceSession(model.to_onnx(unseen=unseen).SerializeToString())
    return session.run(None, {"v": np.array(cells, object)})[0][:, 1]


FITS = [
    *((kind, use, {}) for kind in LEVELS for use in USES if (kind, use) != ("days", "test")),
    *((kind, "reference", {"exact_labels": exact}) for kind in ("words", "codes") for exact in (True, False)),
    *((kind, use, {"missing": "level"}) for kind in ("words", "codes") for use in ("reference", "unscored")),
]


@pytest.mark.parametrize(("kind", "use", "options"), FITS, ids=str)
def test_a_spelling_has_pythons_score_or_none(kind, options, use, engines):
    levels, (formula, unseen) = LEVELS[kind], USES[use]
    y = np.concatenate([np.arange(20) < events for events in (17, 3, 12, 7)[: len(levels)]])
    table = {"y": y.astype(int), "v": np.repeat(levels, 20)}
    if "missing" in options:
        table["v"] = np.where(np.arange(len(y)) % 5, table["v"], "refused")
    model = quiet(lk.fit, formula.format(levels[0]), table, na_values=["refused", "XZ"], **options)
    cells = [
        *levels,
        *NEW,
        "",
        " ",
        "Y",
        "N",
        "true",
        "0",
        *(own for text in (*levels, "refused", "XZ") for own in variants(text)),
    ]
    frame = pd.DataFrame({"v": cells})
    wanted = quiet(model.predict_proba, frame, unseen=unseen)[1].to_numpy()
    found = {name: query(frame, model.to_sql(name, unseen=unseen))[1] for name, query in engines.items()}
    for name in ("spark", "bigquery", "snowflake") if (kind, use, options) == ("words", "reference", {}) else ():
        found[name] = engines["duckdb"](frame, sqlglot.transpile(model.to_sql(name, unseen=unseen), name, "duckdb")[0])[
            1
        ]
    scores = {name: np.array([row[-1] for row in rows], float) for name, rows in found.items()}
    for name, own in (scores | {"onnx": in_onnx(model, cells, unseen)}).items():
        right = np.isclose(own, wanted, rtol=0, atol=1e-12, equal_nan=True)
        assert list(frame.v[~right & ~np.isnan(own)]) == [], name
        assert right[: len(levels) + len(NEW)].all(), name


def test_the_usual_spellings_have_their_levels_score(engines):
    table = {"y": [1, 0, 0, 0, 1, 1, 1, 0] * 5, "v": (["male"] * 4 + ["female"] * 4) * 5}
    model, cells = lk.fit("y ~ v", table), ["MALE", "Female"]
    assert in_onnx(model, cells, "nan") == pytest.approx([0.25, 0.75])
    for name, query in engines.items():
        rows = query(pd.DataFrame({"v": [*cells, " Male  "]}), model.to_sql(name))[1]
        assert [row[-1] for row in rows] == pytest.approx([0.25, 0.75, 0.25])


def test_a_factor_of_many_levels_keeps_its_spellings_from_counting_as_new(engines):
    names = [f"shop number {at}" for at in range(1200)]
    model = quiet(
        lk.fit, "y ~ (1 | v)", {"v": names * 2, "y": np.arange(2400) % 2 ^ (np.arange(2400) > 2000)}, exact_labels=False
    )
    cells = ["shop number 1199", "shop number 1200", "SHOP NUMBER 1199"]
    wanted = [*quiet(model.predict_proba, {"v": cells[:2]})[1], np.nan]
    np.testing.assert_allclose(in_onnx(model, cells, "nan"), wanted)
    rows = engines["sqlite"](pd.DataFrame({"v": cells}), model.to_sql("sqlite"))[1]
    np.testing.assert_allclose(np.array([row[-1] for row in rows], float), wanted)


def test_every_character_that_the_reader_drops_is_untidy():
    candidates = (c for c in map(chr, range(2**16)) if not c.isprintable())
    dropped = {ord(c) for c in candidates if tidy(f"a{c}") == "a"}
    assert dropped
    assert dropped <= {point for low, high in UNTIDY for point in range(low, high + 1)}


@pytest.mark.parametrize("unseen", ["nan", "reference"])
def test_text_is_not_matched_by_value_where_the_levels_may_be_codes(unseen, dialect, query):
    model = quiet(lk.fit, "y ~ C(v)", {"y": [1, 0, 0, 0, 1, 1, 1, 0] * 5, "v": (["100.5"] * 4 + ["250.1"] * 4) * 5})
    sql = model.to_sql(dialect, unseen=unseen)
    assert [row[-1] for row in query(pd.DataFrame({"v": ["250.1", "250.10"]}), sql)[1]] == [pytest.approx(0.75), None]
    assert query(pd.DataFrame({"v": [250.1]}), sql)[1][0][-1] == pytest.approx(0.75)
