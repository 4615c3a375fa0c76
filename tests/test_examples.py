import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
# The curved boundaries' counts are those of statsmodels' Logit and scikit-learn's quadratic discriminant.
PRINTS = {
    "by_hand": ["above the optimum"],
    "curved_boundaries": ["Formula: 276 of 300", "Pipeline: 276 of 300", "Gaussians: 272 of 300"],
    "iris_contours": ["[-1.48102123  1.37684754], b = 3.7739316803", "[-1.48480644  1.38210154], b = 3.7721276425"],
    "iris_oscillation": ["31 of 33 right"],
    "little_data": ["discriminative"],
}


@pytest.mark.filterwarnings("ignore::logitkit.ConvergenceWarning")
@pytest.mark.parametrize("name", sorted(script.stem for script in EXAMPLES.glob("*.py")))
def test_an_example_runs_and_prints_its_result(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    for expected in PRINTS[name]:
        assert expected in printed
