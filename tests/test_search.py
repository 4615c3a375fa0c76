"""The words that readers bring from other tools find their section, in the search box of the built site."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlparse

import pytest

pytest.importorskip("material", reason="needs the docs extra")

ROOT = Path(__file__).parents[1]
SITE = "http://localhost/"  # Nothing listens there: the browser is handed the files.
PAGES_SEEN = 3  # The results that show without scrolling.
# Each search is under the start of the address that it should find.
SEARCHES = {
    "grouped/#mixed": ["multilevel logistic", "hierarchical", "GLMM", "glmer", "melogit"],
    "grouped/#random-effects": ["random effects", "random slope", "intraclass"],
    "grouped/#fixed-effects": ["fixed effects", "feglm", "panel data"],
    "grouped/#conditional": ["conditional logistic", "clogit", "case-control"],
    "repeated/": ["GEE", "geeglm", "xtgee", "longitudinal"],
    "ordinal/": ["proportional odds", "ordered logit", "polr", "ologit", "Likert", "Brant", "gologit2"],
    "smooths/": ["GAM", "mgcv"],
    "priors/": ["Bayesian"],
    "inference/#multinomial": ["multinomial", "multiclass", "mlogit"],
    "inference/#firths-method": ["Firth", "logistf", "rare events"],
    "inference/#kinds-of-standard-errors": ["robust standard errors", "sandwich", "vcovHC"],
    "inference/#tests": ["anova", "lrtest", "lincom"],
    "inference/#fractional": ["fracreg", "fractional logit"],
    "inference/#collinearity": ["multicollinearity", "VIF"],
    "study/#surveys": ["svyglm", "pweight", "complex survey"],
    "study/#adjusted-risks": ["relative risk", "predictive margins"],
    "study/#imputed-data": ["multiple imputation", "mice"],
    "study/#validation": ["Hosmer-Lemeshow", "overdispersion"],
    "diagnoses/#separation": ["perfect prediction"],
    "estimators/": ["lasso", "elastic net", "regularization", "imbalanced", "GridSearchCV"],
    "updating/": ["partial_fit", "online learning", "incremental"],
    "labels/": ["multilabel"],
    "scans/": ["GWAS"],
    "evaluation/": ["confusion matrix"],
    "scale/": ["out of core"],
    "moving/": ["sklearn", "statsmodels", "Stata", "glmnet"],
}
# Types into the box, which is read when a key is released. For each page found, it gives the links that show at once.
SEARCH = """async words => {
    const box = document.querySelector('.md-search__input');
    const pages = () => [...document.querySelectorAll('.md-search-result__item')];
    for (const text of ['', words]) {
        box.value = text;
        box.dispatchEvent(new KeyboardEvent('keyup'));
        const deadline = Date.now() + 10000;
        while (Boolean(pages().length) != Boolean(text) && Date.now() < deadline)
            await new Promise(resume => setTimeout(resume, 5));
    }
    return pages().map(page => [...page.querySelectorAll(':scope > a')].map(link => link.pathname + link.hash));
}"""


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    site = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", site], cwd=ROOT, check=True)

    def serve(route):
        route.fulfill(path=site / (urlparse(route.request.url).path.lstrip("/") or "index.html"))

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.context.route("**/*", serve)
        page.goto(SITE)
        page.get_by_role("textbox", name="Search").click()

        def search(words, n_pages=PAGES_SEEN):
            return [link.lstrip("/") for links in page.evaluate(SEARCH, words)[:n_pages] for link in links]

        yield search


@pytest.mark.parametrize("words", ["mixed models", "multilevel"])
def test_mixed_models_come_first(words, search):
    assert "grouped/#mixed-and-multilevel-models" in search(words, n_pages=1)


@pytest.mark.parametrize("section", SEARCHES)
def test_a_search_finds_its_section(section, search):
    found = {words: search(words) for words in SEARCHES[section]}
    assert {words: links for words, links in found.items() if not any(link.startswith(section) for link in links)} == {}
