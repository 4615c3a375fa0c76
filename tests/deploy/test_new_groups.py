"""A new group's risk is averaged over its random effects, wherever it is scored."""

import io
from dataclasses import replace
from functools import cache

import mpmath
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import integrate, special, stats

import logitkit as lk
from logitkit.cli.main import commands
from logitkit.deploy.group_effects import averaged_at
from tests.deploy.models import quiet

# Both groups known, each new in turn, both new, and a slope's sd of several tens.
NEW = pd.DataFrame({"x": [0.5, 0.5, -1, 2, 30], "a": [1, 99, 1, 99, 99], "b": [2, 2, 99, 99, 2]}, dtype=float)
ROOTS = np.array([[1.5, 0], [-0.5, 1.0]]), np.array([[2.0]])


@cache
def model():
    """With variances that are set, so that they do not depend on how the fit went."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=300), "a": np.arange(300) % 10, "b": np.arange(300) // 50})
    rows["y"] = (rng.random(300) < special.expit(rows.x - 2 + rows.a % 3 - rows.b % 2)).astype(int)
    record = quiet(lk.fit, "y ~ x + (1 + x | a) + (1 | b)", rows)._record
    roots = dict(zip("ab", ROOTS, strict=True))
    effects = [own._replace(root=roots[g.name]) for g, own in zip(record.groups, record.estimate.effects, strict=True)]
    return lk.Model(replace(record, estimate=replace(record.estimate, effects=tuple(effects))))


@cache
def risks(effects):
    found, a, b = [], model().random_effects("a"), model().random_effects("b")
    for x, in_a, in_b in NEW.itertuples(index=False):
        logit = model().coef @ [1, x] + (a.loc[1] @ [1, x] if in_a == 1 else 0) + (b.Intercept[2] if in_b == 2 else 0)
        sd = np.sqrt((in_a == 99) * np.sum(([1, x] @ ROOTS[0]) ** 2) + (in_b == 99) * 4) * (effects == "average")

        def integrand(z, logit=logit, sd=sd):
            return special.expit(logit + sd * z) * stats.norm.pdf(z)

        found.append(
            integrate.quad(integrand, -9, 9, points=[-logit / sd] if sd else None, epsabs=1e-13, epsrel=1e-13)[0]
        )
    return pytest.approx(found, abs=1e-10)


@pytest.mark.parametrize("sd", [0.01, 0.5, 2, 5, 20, 50])
def test_the_average_keeps_its_digits_at_any_sd(sd):
    logits = np.array([-5.0, -2, -0.3, 1]) * np.sqrt(3 + sd**2)

    def risk(logit):
        step = -logit / sd
        cuts = sorted({-14, 0, 14, *(step + gap / sd for gap in (-20, -3, 0, 3, 20) if abs(step + gap / sd) < 14)})
        return float(mpmath.quad(lambda z: mpmath.npdf(z) / (1 + mpmath.exp(-logit - sd * z)), cuts))

    found, wanted = special.expit(averaged_at([0], logits, np.full(4, sd**2))[0]), list(map(risk, logits))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-11)
    np.testing.assert_allclose(found, wanted, rtol=1e-8)


def test_far_in_the_tail_the_odds_are_those_of_a_lognormal():
    (found,) = averaged_at([0], np.array([-2000.0, 2000, 0, -np.inf, np.nan]), np.full(5, 9.0))
    np.testing.assert_allclose(found, [-1995.5, 1995.5, 0, -np.inf, np.nan], rtol=1e-13)


@pytest.mark.parametrize("effects", ["average", "typical"])
class TestEveryRoute:
    def test_python(self, effects):
        assert quiet(model().predict_proba, NEW, effects=effects)[1].tolist() == risks(effects)
        each = [quiet(model().predict_proba, row, effects=effects)[1][0] for row in NEW.to_dict("records")]
        assert each == risks(effects)
        parts = quiet(model().contributions, NEW, effects=effects)
        assert special.expit(parts.sum(axis=1)).tolist() == risks(effects)
        assert (quiet(model().predict, NEW, 0.2, effects=effects) == (np.array(each) >= 0.2)).all()
        judged = model().evaluate(NEW[:4].assign(y=[0, 1, 0, 1]), effects=effects)
        assert judged.brier == pytest.approx(np.mean((np.array(each[:4]) - [0, 1, 0, 1]) ** 2))

    def test_sql(self, effects, dialect, query):
        assert [row[-1] for row in query(NEW, model().to_sql(dialect, effects=effects))[1]] == risks(effects)

    def test_onnx(self, effects):
        session = onnxruntime.InferenceSession(model().to_onnx(effects=effects).SerializeToString())
        assert session.run(None, {name: NEW[name].to_numpy() for name in NEW})[0][:, 1].tolist() == risks(effects)

    def test_the_command(self, effects, tmp_path):
        model().save(saved := tmp_path / "model.json")
        NEW.to_csv(rows := tmp_path / "rows.csv", index=False)
        printed = CliRunner().invoke(commands, ["predict", str(saved), str(rows), "--effects", effects]).stdout
        assert pd.read_csv(io.StringIO(printed)).p_1.tolist() == risks(effects)
        query = CliRunner().invoke(commands, ["export", str(saved), "--to", "sql", "--effects", effects]).stdout
        assert query.strip() == model().to_sql("sqlite", effects=effects)


def test_the_average_is_the_default():
    with pytest.warns(UserWarning, match="is new, so the prediction is averaged|Far outside"):
        assert model().predict_proba(NEW)[1].tolist() == risks("average")
    with pytest.raises(lk.InputError, match='effects must be "average" or "typical"'):
        model().predict_proba(NEW, effects="mean")
