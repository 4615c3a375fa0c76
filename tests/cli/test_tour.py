import re
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

from logitkit.cli.main import tour


def test_the_tour_prints_both_results_and_writes_the_tutorials_pictures(tmp_path):
    result = CliRunner().invoke(tour, [str(tmp_path / "new" / "folder")], catch_exceptions=False)
    assert "w = (-1.48102123, 1.37684754), b = 3.77393168034" in result.stdout
    assert "w = (-1.48480644, 1.38210154), b = 3.77212764254" in result.stdout
    assert "separated" in result.stdout
    assert "31 of 33" in result.stdout
    assert not result.stderr

    tutorial = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
    pictures = list(tmp_path.rglob("*.png"))
    assert {picture.name for picture in pictures} == set(re.findall(r"images/(\w+\.png)", tutorial))
    for picture in pictures:
        with Image.open(picture) as image:
            assert len(image.convert("L").getcolors()) > 100
