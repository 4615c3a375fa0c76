import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.main import commands

PENGUINS = Path(__file__).parents[2] / "examples" / "data" / "penguins.csv"


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A fit of the penguins, in a working folder that holds penguins.csv and model.json."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(PENGUINS, tmp_path)
    fitted = lk.fit("sex ~ species + bill_length_mm + body_mass_g", "penguins.csv")
    fitted.save("model.json")
    return fitted


@pytest.fixture
def run(model):
    def invoke(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(commands, arguments, stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
