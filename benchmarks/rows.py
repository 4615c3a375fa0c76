"""Every row, with the peers' settings. To add one, add a line to a group, and one to a table of docs/benchmarks.md.

A `tol` is where a peer starts: a run tightens it until the peer reaches the accuracy, and prints the
value it ended on. `--search` starts looser and tries every candidate; record its winners here.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks import coverage, data, scale, studies, workloads
from benchmarks.cores import OnAllCores
from benchmarks.gpu import OnDevice, generated, moved
from benchmarks.kinds import ROUGH_GAP, Agreement, Beside, Data, Growth, Once, Race, Row, Updates, light_help
from benchmarks.measure import Entry
from benchmarks.real import genes, pictures, tables, text


def made(maker: Any, **arguments: Any) -> Data:
    return partial(data.cached, maker, **arguments)


def ours(contender: str) -> Entry:
    return Entry("logitkit", contender)


def peer(label: str, contender: str, library: str = "") -> Entry:
    return Entry(label, contender, "peers", library or label)


def in_r(label: str, method: str, contender: str = "formulas.r") -> Entry:
    return Entry(f"R's {label}", contender)(method=method)


TALL, RAW, SMALL = made(workloads.tall), made(workloads.raw), made(workloads.small)
MULTI, TEXT, WIDE = made(workloads.multi), made(workloads.text), made(workloads.wide)
FIFTH, CATEGORIES, PENGUINS = made(workloads.tall, n=200_000), made(data.categories), made(data.penguins)
ORDINAL = made(data.ordinal, n=500_000, p=20, levels=5)
SHORT, SHORT_LASSO = made(text.short, l1_ratio=0.0), made(text.short, l1_ratio=1.0)
DEBTAGS, EUROPEANS, COHORT = made(text.debtags), made(genes.europeans), made(genes.generated_cohort, n=50_000)
SMOOTHS, FLIGHT_STREAM = made(tables.census_smooths), made(tables.flight_stream)
MOTHERS, FERTILITY = made(studies.mothers, n=50_000), made(data.bounded_fertility)

FIT, PATH, CV, SGD = ours("ours.fit"), ours("ours.path"), ours("ours.cv"), ours("ours.sgd")(rate=0.01)
FORMULA, GROUPED = ours("ours.formula"), ours("formulas.ours")
SCAN, SCAN_COMMAND, UPDATE = ours("scans.ours"), ours("scans.command"), ours("updates.ours")

SKLEARN = peer("scikit-learn", "peers.sklearn")
CHOLESKY, CG, LBFGS = (SKLEARN(solver=solver) for solver in ("newton-cholesky", "newton-cg", "lbfgs"))
SAG, CD, CD_GRAM = (SKLEARN(solver=solver) for solver in ("sag", "newton-cd", "newton-cd-gram"))
SKLEARN_LIBLINEAR = SKLEARN(solver="liblinear", intercept_scaling=100)  # scaled, as it penalises the intercept
STANDARDISED = peer("scikit-learn", "peers.sklearn_standardised", "scikit-learn")
SKLEARN_CV, SKLEARN_ERRORS = (peer("scikit-learn", "peers.sklearn_cv"), peer("scikit-learn", "peers.sklearn_errors"))
SKLEARN_SGD = peer("scikit-learn", "peers.sklearn_sgd")(learning_rate="constant", eta0=0.01)
SGD_UPDATES = peer("SGDClassifier", "updates.sgd", "scikit-learn")
VOWPAL_WABBIT = peer("Vowpal Wabbit", "updates.vowpal_wabbit", "vowpalwabbit")
INTELEX = Entry("scikit-learn-intelex", "peers.intelex", "intelex", "scikit-learn-intelex")(solver="lbfgs")
INTELEX_CG = INTELEX(solver="newton-cg")
INTELEX_ERRORS = Entry(INTELEX.label, "peers.sklearn_errors", "intelex", INTELEX.library)(accelerated=True)
LIBLINEAR = peer("LIBLINEAR", "peers.liblinear", "liblinear-multicore")
LIBLINEAR_LABELS = peer("LIBLINEAR", "peers.liblinear_labels", "liblinear-multicore")(side_by_side=True)
GLUM, GLUM_FORMULA = peer("glum", "peers.glum"), peer("glum", "peers.glum_formula")
SKGLM, ADELIE = peer("skglm", "peers.skglm"), Entry("adelie", "peers.adelie", "adelie", "adelie")
STATSMODELS, SCRIPT = (peer("statsmodels", "peers.statsmodels_formula"), peer("statsmodels", "commands.statsmodels"))
STATSMODELS_GEE, GPBOOST = peer("statsmodels", "formulas.statsmodels_gee"), peer("GPBoost", "formulas.gpboost")
FIRTHMODELS, NUMPY_LOOP = peer("firthmodels", "peers.firthmodels"), Entry("A NumPy loop", "peers.numpy_descent")
DASK_ML, PLINK = Entry("dask-ml", "scale.dask_ml", "dask", "dask-ml"), Entry("plink2", "scans.plink2")

GLMNET, LOGISTF = Entry("R's glmnet", "commands.glmnet"), Entry("R's logistf", "commands.logistf")
GLM, ORM = in_r("glm", "glm", "commands.r_formula"), in_r("rms", "orm", "commands.r_formula")
CLM, CLMM = in_r("ordinal", "clm", "commands.r_formula"), in_r("ordinal", "clmm")
CLOGIT, BRESLOW, FEGLM = in_r("survival", "clogit"), in_r("survival", "breslow"), in_r("fixest", "feglm")
GLMER, TMB, SVYGLM = in_r("lme4", "glmer"), in_r("glmmTMB", "glmmTMB"), in_r("survey", "svyglm")

EXACT, EXACT_CG = CHOLESKY(1e-10), CG(1e-11)
DENSE = [LBFGS(1e-5), CG(1e-5), INTELEX_CG(1e-5), GLUM(1e-5, solver="lbfgs")]
IN_FLOAT64 = [LBFGS(1e-6, float64=True), INTELEX(1e-1, float64=True)]


def rough(
    problem: Data, exact: Entry | None, winners: list[Entry], others: Sequence[Entry] = (), call: Entry = FIT
) -> Race:
    """The peer may stop 1e-6 short."""
    return Race(problem, call, winners, others, exact, ROUGH_GAP, memory=True)


def sparse_ridge(problem: Data, tol: float) -> Race:
    others = [CG(1e-5), INTELEX_CG(1e-5), LBFGS(3e-7), SAG(1e-3)]
    return rough(problem, LIBLINEAR(1e-8), [LIBLINEAR(tol)], others)


def sparse_lasso(problem: Data, tol: float, exact_tol: float, *more: Entry) -> Race:
    others = [LIBLINEAR(tol, threaded=False), SKLEARN_LIBLINEAR(1e-5), CD(1e-5), SKGLM(1e-6)]
    return rough(problem, LIBLINEAR(exact_tol, threaded=False), [LIBLINEAR(tol), *more], others)


def lasso_path(problem: Data, tol: float) -> Race:
    return rough(problem, GLMNET(1e-14), [GLMNET(tol)], [ADELIE(1e-9, path=True)], PATH)


def many_labels(problem: Data, exact: Entry | None, tol: float) -> Race:
    return rough(problem, exact, [LIBLINEAR_LABELS(tol)], [LIBLINEAR_LABELS(tol, side_by_side=False)])


def scan(cohort: Data, call: Entry) -> Race:
    """plink2 computes in float32. Its peak cannot be measured, as it inherits that of the larger Python above it."""
    return Agreement(cohort, call, [PLINK], peer_gap=2e-3, memory=call == SCAN)


def smooths(study: Data) -> Race:
    return Agreement(study, GROUPED, [in_r("mgcv", "bam"), in_r("mgcv", "serial_bam")], peer_gap=1e-3, memory=True)


def estimating(correlation: str, *more: Entry) -> Race:
    study, geepack = made(tables.marriages, correlation=correlation), in_r("geepack", correlation)(1e-2)
    return Agreement(study, GROUPED, [geepack, *more], peer_gap=2e-3, memory=True)


def updates(stream: Data, vowpal_wabbit: str, **sgd: Any) -> Updates:
    """The peers' settings, like the stream's alpha, gave the least held-out loss in a small grid."""
    peers = {"vw": VOWPAL_WABBIT(flags=vowpal_wabbit), "sgd": SGD_UPDATES(**sgd)}
    return Updates(stream, UPDATE, Entry("One fit to all rows", "updates.one_fit"), peers)


def weak_ridge(numbers: bool) -> Beside:
    weak, usual = (made(tables.nested_levels, numbers=numbers, alpha=alpha) for alpha in (1e-3, 1.0))
    return Beside(weak, FIT, "At alpha 1", other_data=usual)


def layout(name: str) -> Beside:
    return Beside(TALL, FIT(layout=name), "Row-major float64", FIT, same_answer=True)


def with_errors(table: Any, tol: float) -> Race:
    return Race(made(table), FORMULA, [GLUM_FORMULA(tol)], [GLM(1e-4), STATSMODELS(1e-2)], GLUM_FORMULA(1e-7))


def reading(file: Data) -> Beside:
    return Beside(file, ours("ours.read_csv"), "polars alone", ours("ours.polars_csv"))


def mixed(study: Data, winner: Entry, exact: Entry) -> Race:
    return rough(study, exact, [winner], [GLMER(1e-2), TMB(1e-6)], GROUPED)


def tenfold(maker: Any, **sizes: int) -> Growth:
    return Growth(made(maker, **sizes), made(maker, **{name: 10 * size for name, size in sizes.items()}), GROUPED)


GROUPS: dict[str, dict[str, Row]] = {
    "ridge": {
        "characters": sparse_ridge(made(text.characters), 3e-5),
        "reviews": sparse_ridge(made(text.reviews), 3e-4),
        "glosses": sparse_ridge(made(text.glosses), 3e-5),
        "topics": rough(
            made(text.topics), CG(1e-9), [SAG(3e-4, random_state=0)], [CG(1e-5), INTELEX_CG(1e-5), LBFGS(1e-6)]
        ),
        "embeddings": rough(made(text.embeddings), CG(1e-8, float64=True), [CG(1e-5), INTELEX_CG(1e-5)], IN_FLOAT64),
        "fashion": rough(made(pictures.fashion), CG(1e-7, float64=True), [CG(3e-6)], [INTELEX_CG(1e-5), *IN_FLOAT64]),
        "categories": Race(
            CATEGORIES, FIT, [CG(3e-6)], [LBFGS(1e-7), LIBLINEAR(1e-5), GLUM(1e-5)], EXACT_CG, memory=True
        ),
    },
    "lasso": {
        "leukaemia-path": lasso_path(made(genes.leukaemia), 1e-8),
        "genotypes-path": lasso_path(made(genes.genotypes), 1e-9),
        "leukaemia-cv": rough(
            made(genes.leukaemia, n=125),  # so that the five folds are of one size
            GLMNET(1e-14, cv=True),
            [GLMNET(1e-9, cv=True, parallel=True), GLMNET(1e-9, cv=True)],
            call=CV,
        ),
        "reviews-lasso": sparse_lasso(made(text.reviews, l1_ratio=1.0), 1e-5, 1e-6),
        "glosses-lasso": sparse_lasso(made(text.glosses, l1_ratio=1.0), 1e-5, 1e-7),
        "short-lasso": sparse_lasso(
            SHORT_LASSO, 1e-4, 1e-6, SKLEARN_LIBLINEAR(1e-4, intercept_scaling=10, random_state=0)
        ),
        "grants-lasso": rough(
            made(tables.grants_lasso),
            SKGLM(1e-9),
            [SKGLM(1e-4), ADELIE(1e-7), ADELIE(1e-7, threaded=True)],
            [SKLEARN_LIBLINEAR(3e-5), CD(3e-4), CD_GRAM(3e-4), GLUM(3e-4)],
        ),
        "shirts-lasso": rough(
            made(pictures.shirts_lasso),
            CD_GRAM(1e-9),
            [CD_GRAM(3e-4)],
            [GLUM(1e-3), SKLEARN_LIBLINEAR(1e-5), CD(1e-3), SKGLM(1e-4), ADELIE(1e-7)],
        ),
    },
    "awkward": {
        "lasso-classes": Beside(
            made(tables.months, l1_ratio=1.0), FIT, "A ridge", other_data=made(tables.months, l1_ratio=0.0)
        ),
        "weak-ridge": weak_ridge(numbers=False),
        "raw-numbers": weak_ridge(numbers=True),
        "twin-columns": Beside(made(text.short_doubled), FIT, "Without the twins", other_data=SHORT_LASSO),
        "separated": Beside(
            made(tables.occupations, filled=False),
            GROUPED,
            "With a row in each empty cell",
            other_data=made(tables.occupations, filled=True),
        ),
        "empty-columns": Beside(made(text.short_scattered), FIT, "Without them", other_data=SHORT, same_answer=True),
    },
    "many": {
        "labels": many_labels(DEBTAGS, None, 3e-5),
        "labels-topics": many_labels(made(text.topic_labels), LIBLINEAR_LABELS(1e-7), 3e-5),
        "scan": scan(EUROPEANS, SCAN),
        "scan-command": scan(EUROPEANS, SCAN_COMMAND),
        "scan-tall": scan(COHORT, SCAN),
        "scan-tall-command": scan(COHORT, SCAN_COMMAND),
    },
    "updates": {
        "update-reviews": updates(
            made(text.review_stream), "--adaptive -l 0.7", alpha=1e-8, learning_rate="constant", eta0=6
        ),
        "update-flights": updates(FLIGHT_STREAM, "-l 0.05", alpha=2e-3),
    },
    "dense": {
        "tall": Race(TALL, FIT, [CHOLESKY(1e-3), INTELEX(3.0)], [GLUM(1e-3), *DENSE], EXACT, memory=True),
        "raw": Race(
            RAW, FIT, [GLUM(1e-5), CHOLESKY(1e-2)], [STANDARDISED(1e-3), INTELEX(1.0), *DENSE], EXACT, memory=True
        ),
        "tall-float32": layout("float32"),
        "tall-columns": layout("columns"),
        "tall-pandas": layout("pandas"),
        "small": Race(SMALL, FIT, [CHOLESKY(1e-3), INTELEX(1e-2)], [GLUM(1e-3), *DENSE], EXACT),
    },
    "shapes": {
        "multi": Race(MULTI, FIT, [INTELEX(1.0)], [LBFGS(1e-6), CG(1e-5), CHOLESKY(1e-3)], CG(1e-9), memory=True),
        "text": Race(TEXT, FIT, [CG(1e-6), LIBLINEAR(1e-5)], [LBFGS(1e-7), INTELEX_CG(1e-6)], EXACT_CG, memory=True),
        "wide": Race(WIDE, FIT, [SKGLM(1e-5), ADELIE(1e-8)], [CD(1e-5), SKLEARN_LIBLINEAR(1e-5)], ADELIE(1e-16)),
        "wide-path": Race(
            WIDE,
            PATH,
            [ADELIE(3e-11, path=True)],
            [ADELIE(3e-11, path=True, threaded=True), GLMNET(1e-11), peer("skglm", "peers.skglm_path")(1e-6)],
            ADELIE(1e-16, path=True),
        ),
        "cv": Race(
            FIFTH,
            CV,
            [SKLEARN_CV(3e-5, solver="newton-cholesky")],
            [SKLEARN_CV(3e-5, solver="newton-cholesky", n_jobs=-1), SKLEARN_CV(1e-6, solver="lbfgs")],
            SKLEARN_CV(1e-10, solver="newton-cholesky"),
        ),
    },
    "descent": {
        "iris-descent": Race(made(data.iris), ours("ours.descent"), [NUMPY_LOOP]),
        "tall-sgd": Race(TALL, SGD, [SKLEARN_SGD]),
        "text-sgd": Race(TEXT, SGD, [SKLEARN_SGD]),
    },
    "inference": {
        "fertility": with_errors(data.fertility, 1e-3),
        "flights": with_errors(data.flights, 1e-3),
        "census": rough(made(tables.census), None, [GLUM_FORMULA(3e-6, alpha=1e-11)], call=FORMULA),
        "smooths": smooths(SMOOTHS),
        "smooths-flights": smooths(made(tables.flight_smooths)),
        "prior": Beside(made(studies.mothers, n=250_000), GROUPED(prior=2.5), "Without it", GROUPED),
        "tall-errors": Race(
            made(data.unpenalised, n=1_000_000, p=100),
            ours("ours.errors"),
            [SKLEARN_ERRORS(1e-3, solver="newton-cholesky"), INTELEX_ERRORS(3.0)],
            [peer("glum", "peers.glum_errors")(1e-3), peer("statsmodels", "peers.statsmodels")(1e-2)],
            EXACT,
        ),
        "firth": Race(
            made(data.unpenalised, n=10_000, p=20),
            ours("ours.firth"),
            [FIRTHMODELS(1e-1, backend="numba"), FIRTHMODELS(1e-1, backend="numpy"), LOGISTF(1e-1)],
            exact=FIRTHMODELS(1e-9, backend="numpy"),
        ),
        "margins": Beside(made(data.many_levels, n=200_000, levels=1000), ours("ours.margins"), "The fit", FORMULA),
        "coverage": coverage.rows,
    },
    "families": {
        "ordinal": Race(ORDINAL, ours("ours.ordinal"), [ORM(1e2), CLM(1e1)], exact=CLM(1e-6)),
        "ordinal-binary": Beside(ORDINAL, ours("ours.ordinal"), "Two classes", ours("ours.halves")),
        "delays": Race(made(data.delays), ours("ours.ordinal"), [ORM(1e1)], exact=ORM(1e-3)),
    },
    "grouped": {
        "matched": Race(made(studies.matched), GROUPED, [CLOGIT(1e-3), BRESLOW(1e-3)], exact=BRESLOW(1e-9)),
        "panel": Race(made(studies.panel), GROUPED, [CLOGIT(1e-3)], exact=CLOGIT(1e-9)),
        "absorbed": rough(made(studies.absorbed), FEGLM(1e-10), [FEGLM(1e-4)], call=GROUPED),
        "union": rough(made(studies.union), FEGLM(1e-10), [FEGLM(3e-3)], call=GROUPED),
        "corrected": Beside(made(studies.union_corrected), GROUPED, "Uncorrected", GROUPED(bias_correction=False)),
        "intercepts": mixed(made(studies.intercepts), GPBOOST(1e-5), GPBOOST(1e-10)),
        "plane-days": mixed(made(tables.plane_days), GPBOOST(1e-5), GPBOOST(1e-10)),
        "slopes": mixed(made(studies.slopes, bar="||"), GPBOOST(1e-5), GPBOOST(1e-10)),
        "correlated": mixed(made(studies.slopes), GLMER(1e-2), TMB(1e-10)),
        "crossed": mixed(made(studies.crossed), GPBOOST(1e-5), GPBOOST(1e-10)),
        "lectures": mixed(made(studies.lectures), GPBOOST(1e-5), GPBOOST(1e-9)),
        "chemistry": rough(made(studies.chemistry), None, [CLMM(1e-7)], call=GROUPED),
        "quadrature": Beside(made(studies.union_random), GROUPED, "Laplace's approximation", GROUPED(quadrature=1)),
        "exchangeable": estimating("exchangeable", STATSMODELS_GEE(1e-2)),
        "ar1": estimating("ar1"),
    },
    "studies": {
        "survey": Race(made(studies.survey), GROUPED, [SVYGLM(1e-3)], exact=SVYGLM(1e-12)),
        "survey-plain": Beside(made(studies.survey), GROUPED, "Without the design", ours("formulas.plain")),
        "replicates": Race(made(studies.replicated), GROUPED, [in_r("survey", "replicates")]),
        "cr2": Beside(made(studies.planes), GROUPED, "CR1", GROUPED(cov="CR1")),
        "gaps": Beside(made(studies.gaps), GROUPED, "Filled beforehand", ours("formulas.written_out")),
        "effects": Race(
            MOTHERS, ours("formulas.asked")(method="marginal_effects"), [in_r("marginaleffects", "marginaleffects")]
        ),
        "validate": Race(MOTHERS, ours("formulas.asked")(method="validate"), [in_r("rms", "validate")]),
    },
    "scoring": {
        "bounds": Race(made(workloads.bounded), FIT, [GLUM(1e-3)], exact=GLUM(1e-8)),
        "bounds-fertility": rough(FERTILITY, GLUM(1e-9), [GLUM(1e-3)]),
        "one-dict": Race(made(data.credit), ours("ours.one_dict"), [peer("scikit-learn", "peers.sklearn_one_dict")]),
        "one-row": Race(SMALL, ours("ours.one_row"), [peer("scikit-learn", "peers.sklearn_one_row")]),
        "hashed-save": Once(made(text.hashed), ours("ours.save")),
        "hashed-load": Once(made(text.hashed), ours("ours.load")),
    },
    "first": {
        "first-fit": Once(FERTILITY, ours("first.fit")),
        "first-float32": Once(FERTILITY, ours("first.fit")(float32=True)),
        "first-run": Once(PENGUINS, ours("commands.first_fit")),
    },
    "command": {
        "penguins": Race(PENGUINS, ours("commands.fit_penguins"), [SCRIPT(1e-4, engine="c")]),
        "csv": Race(
            made(data.mixed_csv, n=1_000_000),
            ours("commands.fit_mixed"),
            [SCRIPT(1e-1, engine="pyarrow"), SCRIPT(1e-1, engine="c")],
            exact=SCRIPT(1e-10, engine="pyarrow"),
            memory=True,
        ),
        "read-floats": reading(made(data.numeric_csv, n=1_000_000)),
        "read-rounded": reading(made(data.numeric_csv, n=1_000_000, decimals=4)),
        "predict": Race(PENGUINS, ours("commands.predict"), [peer("scikit-learn", "commands.pipeline")]),
        "help": light_help,
    },
    "growth": {
        "labels-growth": Growth(made(text.debtags, step=10), DEBTAGS, FIT),
        "scan-growth": Growth(made(genes.generated_cohort, n=5_000), COHORT, SCAN),
        "smooths-growth": Growth(made(tables.census_smooths, step=10), SMOOTHS, GROUPED),
        "prior-growth": Growth(made(studies.mothers, n=25_000), made(studies.mothers, n=250_000), GROUPED(prior=2.5)),
        "update-growth": Growth(made(tables.flight_stream, step=10), FLIGHT_STREAM, UPDATE),
        "ar1-growth": Growth(
            made(tables.marriages, correlation="ar1", step=10), made(tables.marriages, correlation="ar1"), GROUPED
        ),
        "multi-growth": Growth(made(workloads.multi, n=20_000), MULTI, FIT),
        "text-growth": Growth(made(workloads.text, n=30_000), TEXT, FIT),
        "text-sgd-growth": Growth(made(workloads.text, n=30_000), TEXT, SGD),
        "wide-growth": Growth(made(workloads.wide, n=100), WIDE, FIT),
        "categories-growth": Growth(made(data.categories, every=10), CATEGORIES, FIT),
        "cv-growth": Growth(made(workloads.tall, n=20_000), FIFTH, CV),
        "matched-growth": tenfold(studies.matched, sets=100_000),
        "panel-growth": tenfold(studies.panel, people=20_000),
        "absorbed-growth": tenfold(studies.absorbed, n=1_000_000, a=30_000, b=500),
        "intercepts-growth": tenfold(studies.intercepts, n=100_000, a=2_000),
        "slopes-growth": tenfold(studies.slopes, n=50_000, a=500),
        "crossed-growth": tenfold(studies.crossed, n=60_000, a=2_000),
    },
    "scale": {
        "parquet": scale.streamed,
        "dask": Race(
            made(scale.cluster_data, n=scale.CLUSTER_ROWS),
            ours("scale.cluster_fit"),
            [DASK_ML(1e-1, solver="newton")],
            [DASK_ML(1e1, solver="lbfgs"), DASK_ML(1e-3, solver="admm")],
            peer("scikit-learn", "scale.exact")(1e-10, solver="newton-cholesky"),
            ROUGH_GAP,
        ),
        "dask-traffic": scale.traffic,
    },
    "cores": {"tall-cores": OnAllCores(TALL), "multi-cores": OnAllCores(MULTI), "text-cores": OnAllCores(TEXT)},
    "gpu": {
        "gpu-embeddings": OnDevice(partial(moved, made(text.embeddings)), float64=True),
        "gpu-tall": OnDevice(partial(generated, 10_000_000, 100, 2, "float64")),
        "gpu-float32": OnDevice(partial(generated, 10_000_000, 100, 2, "float32")),
        "gpu-multi": OnDevice(partial(generated, 2_000_000, 100, 10, "float64")),
        "gpu-probe": OnDevice(partial(generated, 200_000, 768, 100, "float32")),
    },
}
