import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

import logitkit as lk

PENGUINS = Path(__file__).parents[2] / "examples" / "data" / "penguins.csv"
FORMULA = "sex ~ species + body_mass_g"
ODD = "<script>$\\frac{$ 年 _&\x02"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Loads the report in frames as wide as a phone and a desktop, and writes down what the browser made of it.
PROBE = """<iframe src="report.html" width="360"></iframe><iframe src="report.html" width="1200"></iframe>
<script>onload = () => document.body.textContent = JSON.stringify(
[0, 1].map(i => frames[i].document).map(page => ({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  drawn: [...page.images].map(image => image.naturalWidth).map(Boolean),
  scripts: page.scripts.length,
  first: page.querySelector("section").id,
})))</script>"""


def page_of(model, folder):
    model.report(folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


def test_a_browser_draws_every_picture_and_odd_names_stay_text(tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    data = pl.read_csv(PENGUINS).with_columns(pl.col("species", "sex") + ODD)
    page = page_of(lk.fit(FORMULA, data), tmp_path)
    assert not re.search(r'(src|href)="(?!data:)', page)
    forest = ElementTree.fromstring(base64.b64decode(re.findall('base64,([^"]+)', page)[0]))
    assert "Gentoo" + ODD[:-1] in "".join(forest.itertext())

    (tmp_path / "probe.html").write_text(PROBE)
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = ["--headless", *QUIET, "--no-first-run", "--disable-sync", "--allow-file-access-from-files"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * as_root]
    command = [chromium, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(re.search("<body>(.*)</body>", shown, re.S)[1])
    assert seen == [{"overflow": 0, "drawn": [True] * 5, "scripts": 0, "first": "diagnosis"}] * 2


@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning")
@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("sex ~ 1", {}, "come from the training rows"),
        ("sex ~ body_mass_g", {"alpha": 1}, "Ridge, alpha 1"),
        ("species ~ island", {}, "do not rely on this fit"),
    ],
)
def test_every_kind_of_fit_has_a_page(tmp_path, formula, options, words):
    assert words in page_of(lk.fit(formula, PENGUINS, **options), tmp_path)


def test_a_loaded_model_says_what_it_cannot_show(tmp_path):
    lk.fit(FORMULA, PENGUINS).save(tmp_path / "model.json")
    page = page_of(lk.load(tmp_path / "model.json"), tmp_path)
    assert "has no ROC or calibration curve" in page
    assert "11 of 344 rows were left out" in page
    assert page.count("<img") == 3
