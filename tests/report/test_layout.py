"""The report in Chromium: on a phone, on a desktop and on A4."""

import base64
import os
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from tests.deploy.models import quiet

PENGUINS = Path(__file__).parents[2] / "examples" / "data" / "penguins.csv"
ODD = "<script>$\\frac{$ 年 _&\x02"
LONG = "systolic_blood_pressure_at_the_first_examination"
REGIONS = ["North East", "North West", "East Midlands", "West Midlands", "Yorkshire and the Humber", "South West"]
A4 = {"width": 672, "height": 1001}  # Pixels, inside the page's margins.
MEDIA = {"phone": {"width": 360, "height": 740}, "desktop": {"width": 1200, "height": 800}, "paper": A4}
LEAST_TEXT = 9  # Pixels.

# Each cell whose text leaves the page or its own box.
CUT_OFF = """() => [...document.querySelectorAll("td, th, caption, dd, p, img")].filter(cell => {
  const text = document.createRange(); text.selectNodeContents(cell);
  const own = cell.getBoundingClientRect(), inner = text.getBoundingClientRect();
  return own.width && Math.max(own.right, inner.right) > Math.min(innerWidth, own.right) + 1;
}).map(cell => cell.textContent)"""
TEXTS = """() => [...document.querySelectorAll("text")].filter(text => text.textContent.trim()).map(text => {
  const box = text.getBoundingClientRect(), size = parseFloat(getComputedStyle(text).fontSize);
  const scale = Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b);
  return [text.textContent, box.left, box.top, box.right, box.bottom, size * scale];
})"""


def study(levels):
    rng, n = np.random.default_rng(0), 3000
    states = rng.choice([f"State of {name}" for name in map("".join, combinations("aeghiklmnor", 6))][:levels], n)
    columns = {LONG: rng.normal(130_000, 20_000, n), "age": rng.uniform(20, 80, n), "state": states}
    columns["region of residence at the start of follow-up"] = rng.choice(REGIONS, n)
    return pd.DataFrame(columns | {"died_within_ten_years_of_follow_up": rng.random(n) < columns["age"] / 100})


MODELS = {
    "penguins": lambda: lk.fit("sex ~ species + bill_length_mm + body_mass_g", PENGUINS, event="female"),
    "odd": lambda: lk.fit("sex ~ species", pd.read_csv(PENGUINS).dropna()[["sex", "species"]] + ODD),
    "states": lambda: lk.fit("died_within_ten_years_of_follow_up ~ . - age + ns(age, df=3)", study(20)),
    "many": lambda: lk.fit("died_within_ten_years_of_follow_up ~ .", study(70)),
    "classes": lambda: lk.fit("`region of residence at the start of follow-up` ~ ns(age, df=2) + state", study(4)),
    "mixed": lambda: lk.fit("died_within_ten_years_of_follow_up ~ age + (1 | state)", study(12)),
}


@pytest.fixture(scope="module")
def page():
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


@pytest.fixture(scope="module", params=MODELS)
def report(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "report.html"
    quiet(MODELS[request.param]).report(path)
    return path


def show(page, report, medium):
    page.set_viewport_size(MEDIA[medium])
    page.emulate_media(media="print" if medium == "paper" else "screen")
    page.goto(report.as_uri())


@pytest.mark.parametrize("medium", MEDIA)
def test_nothing_is_cut_off_or_scrolls_sideways(page, report, medium):
    show(page, report, medium)
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= MEDIA[medium]["width"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth) && !document.scripts.length")
    assert page.evaluate("document.querySelector('section').id") == "diagnosis"


def test_on_paper_every_picture_fits_a_page_and_the_odds_ratios_keep_their_columns(page, report):
    show(page, report, "paper")
    assert max(page.evaluate("[...document.images].map(image => image.height)")) < A4["height"]
    assert page.locator("#odds-ratios thead").is_visible()
    assert page.locator(".forest img").count()


def test_on_a_phone_the_text_in_pictures_is_legible_whole_and_apart(page, report):
    show(page, report, "phone")
    for address, width, height in page.evaluate("[...document.images].map(i => [i.src, i.width, i.height])"):
        svg = base64.b64decode(address.partition(",")[2]).decode()
        page.set_content(f"<style>body {{ margin: 0 }} svg {{ width: {width}px; height: auto }}</style>{svg}")
        texts = page.evaluate(TEXTS)
        assert min(size for *_, size in texts) >= LEAST_TEXT
        assert [t[0] for t in texts if min(t[1:3]) < -1 or t[3] > width + 1 or t[4] > height + 2] == []
        shared = (
            (a[0], b[0], np.minimum(a[3:5], b[3:5]) - np.maximum(a[1:3], b[1:3])) for a, b in combinations(texts, 2)
        )
        assert [
            pair for *pair, overlap in shared if overlap.min() > 2.5
        ] == []  # Boxes are a little taller than letters.
