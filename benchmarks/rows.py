"""Every row, with its target and the peers' settings. To add one, add a line to a group.

A `tol` is where a peer starts: a run tightens it until the peer reaches the accuracy, and prints the
value it ended on. `--search` starts looser and tries every candidate; record its winners here.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from benchmarks import coverage, data, real, scale, studies, workloads
from benchmarks.cores import SerialShare
from benchmarks.gpu import OnDevice
from benchmarks.kinds import ROUGH_GAP, Data, Deadline, Growth, Memory, Race, Row, light_help
from benchmarks.measure import Entry


def made(maker: Any, **arguments: Any) -> Data:
    return partial(data.cached, maker, **arguments)


def ours(contender: str) -> Entry:
    return Entry("logitkit", contender)


def peer(label: str, contender: str) -> Entry:
    return Entry(label, contender, "peers")


TALL, RAW, SMALL = made(workloads.tall), made(workloads.raw), made(workloads.small)
MULTI, TEXT, WIDE = made(workloads.multi), made(workloads.text), made(workloads.wide)
FIFTH, CATEGORIES, PENGUINS = made(workloads.tall, n=200_000), made(data.categories), made(data.penguins)
ORDINAL = made(data.ordinal, n=500_000, p=20, levels=5)
FIT, CV, SGD = ours("ours.fit"), ours("ours.cv"), ours("ours.sgd")(rate=0.01)

SKLEARN = peer("scikit-learn", "peers.sklearn")
CHOLESKY, CG, LBFGS = (SKLEARN(solver=solver) for solver in ("newton-cholesky", "newton-cg", "lbfgs"))
LIBLINEAR = SKLEARN(solver="liblinear", intercept_scaling=100)  # scaled, as it penalises the intercept
STANDARDISED = peer("scikit-learn from a standardised start", "peers.sklearn_standardised")
SKLEARN_CV, SKLEARN_ERRORS = (peer("scikit-learn", "peers.sklearn_cv"), peer("scikit-learn", "peers.sklearn_errors"))
SKLEARN_SGD = peer("scikit-learn", "peers.sklearn_sgd")(learning_rate="constant", eta0=0.01)
INTELEX = Entry("scikit-learn-intelex", "peers.intelex", "intelex", {"solver": "lbfgs"})
INTELEX_ERRORS = Entry("scikit-learn-intelex", "peers.sklearn_errors", "intelex", {"accelerated": True})
GLUM, GLUM_FORMULA = peer("glum", "peers.glum"), peer("glum", "peers.glum_formula")
SKGLM, ADELIE = peer("skglm", "peers.skglm"), Entry("adelie", "peers.adelie", "adelie")
STATSMODELS, SCRIPT = (peer("statsmodels", "peers.statsmodels_formula"), peer("statsmodels", "commands.statsmodels"))
FIRTHMODELS, NUMPY_LOOP = peer("firthmodels", "peers.firthmodels"), peer("NumPy loop", "peers.numpy_descent")
GLM, ORM, CLM = (Entry(f"R {name}", "commands.r_formula")(method=name) for name in ("glm", "orm", "clm"))
LOGISTF = Entry("R logistf", "commands.logistf")
DASK_ML = Entry("dask-ml", "scale.dask_ml", "dask")

EXACT, EXACT_CG = CHOLESKY(1e-10), CG(1e-11)
DENSE = [LBFGS(1e-5), CG(1e-5), INTELEX(1e-5, solver="newton-cg"), GLUM(1e-5, solver="lbfgs")]


def layout(name: str) -> Race:
    return Race(TALL, FIT(layout=name), 1 / 1.5, [FIT(layout="as given")], exact=EXACT)


def with_errors(table: Any, speedup: float, tol: float) -> Race:
    others = [GLM(1e-4), STATSMODELS(1e-2)]
    return Race(made(table), ours("ours.formula"), speedup, [GLUM_FORMULA(tol)], others, GLUM_FORMULA(1e-7))


def reading(file: Data) -> Race:
    return Race(file, ours("ours.read_csv"), 1 / 1.3, [Entry("polars", "ours.polars_csv")])


def on_real(problem: Data, speedup: float, exact: Entry, winners: list[Entry], others: list[Entry]) -> Race:
    return Race(problem, FIT, speedup, winners, others, exact, peer_gap=ROUGH_GAP)


SAG, CD, CD_GRAM = (SKLEARN(solver=solver) for solver in ("sag", "newton-cd", "newton-cd-gram"))
INTELEX_CG = INTELEX(solver="newton-cg")
IN_FLOAT64 = [LBFGS(1e-6, float64=True), INTELEX(1e-1, float64=True)]

GROUPED, GPBOOST = ours("formulas.ours"), peer("GPBoost", "formulas.gpboost")
CLOGIT, BRESLOW, FEGLM, GLMER, TMB, CLMM = (
    Entry(f"R {name}", "formulas.r")(method=name) for name in ("clogit", "breslow", "feglm", "glmer", "glmmTMB", "clmm")
)
SVYGLM, EFFECTS, VALIDATE = (
    Entry(f"R {name}", "formulas.r")(method=name) for name in ("svyglm", "marginaleffects", "validate")
)
MOTHERS = made(studies.mothers, n=50_000)


def mixed(study: Data, winner: Entry, exact: Entry) -> Race:
    return Race(study, GROUPED, 5, [winner], [GLMER(1e-2), TMB(1e-6)], exact, peer_gap=ROUGH_GAP)


def tenfold(maker: Any, **sizes: int) -> Growth:
    return Growth(made(maker, **sizes), made(maker, **{name: 10 * size for name, size in sizes.items()}), GROUPED)


GROUPS: dict[str, dict[str, Row]] = {
    "real": {
        "glosses": on_real(
            made(real.glosses),
            3,
            EXACT_CG,
            [CG(1e-5), INTELEX_CG(1e-5)],
            [LBFGS(3e-7), SAG(1e-3), LIBLINEAR(1e-4), LIBLINEAR(3e-2, dual=True, intercept_scaling=3), CD(1e-4)],
        ),
        "glosses-lasso": on_real(
            made(real.glosses, alpha=0.2, l1_ratio=1.0),
            1.5,
            LIBLINEAR(1e-6),
            [LIBLINEAR(1e-5), LIBLINEAR(3e-6, intercept_scaling=10)],
            [CD(1e-5), SKGLM(1e-6)],
        ),
        "topics": on_real(
            made(real.topics), 6, CG(1e-9), [SAG(3e-4, random_state=0)], [CG(1e-5), INTELEX_CG(1e-5), LBFGS(1e-6)]
        ),
        "grants-lasso": on_real(
            made(real.grants_lasso),
            5,
            SKGLM(1e-9),
            [SKGLM(1e-4), ADELIE(1e-7), ADELIE(1e-7, threaded=True)],
            [LIBLINEAR(3e-5), CD(3e-4), CD_GRAM(3e-4), GLUM(3e-4)],
        ),
        "shirts-lasso": on_real(
            made(real.shirts_lasso),
            15,
            CD_GRAM(1e-9),
            [CD_GRAM(3e-4), GLUM(1e-3), LIBLINEAR(1e-5)],
            [CD(1e-3), SKGLM(1e-4), ADELIE(1e-7)],
        ),
        "embeddings": on_real(
            made(real.embeddings), 6, CG(1e-8, float64=True), [CG(1e-5), INTELEX_CG(1e-5)], IN_FLOAT64
        ),
        "fashion": on_real(made(real.fashion), 6, CG(1e-7, float64=True), [CG(3e-6)], [INTELEX_CG(1e-5), *IN_FLOAT64]),
    },
    "dense": {
        "tall": Race(TALL, FIT, 15, [CHOLESKY(1e-3), INTELEX(3.0)], [GLUM(1e-3), *DENSE], EXACT, read=True),
        "raw": Race(
            RAW, FIT, 15, [GLUM(1e-5), CHOLESKY(1e-2)], [STANDARDISED(1e-3), INTELEX(1.0), *DENSE], EXACT, read=True
        ),
        "tall-float32": layout("float32"),
        "tall-columns": layout("columns"),
        "tall-pandas": layout("pandas"),
        "small": Race(SMALL, FIT, 3, [CHOLESKY(1e-3), INTELEX(1e-2)], [GLUM(1e-3), *DENSE], EXACT, read=True),
        "tall-memory": Memory(TALL, FIT, 0.15),
    },
    "descent": {
        "iris-descent": Race(made(data.iris), ours("ours.descent"), 1, [NUMPY_LOOP], exact=NUMPY_LOOP),
        "tall-sgd": Race(TALL, SGD, 2, [SKLEARN_SGD]),
        "text-sgd": Race(TEXT, SGD, 1, [SKLEARN_SGD]),
    },
    "shapes": {
        "multi": Race(MULTI, FIT, 12, [INTELEX(1.0)], [LBFGS(1e-6), CG(1e-5), CHOLESKY(1e-3)], CG(1e-9), read=True),
        "text": Race(
            TEXT,
            FIT,
            7,
            [CG(1e-6)],
            [LBFGS(1e-7), LIBLINEAR(1e-5), INTELEX(1e-6, solver="newton-cg")],
            EXACT_CG,
            read=True,
        ),
        "wide": Race(
            WIDE,
            FIT,
            2,
            [SKGLM(1e-5), ADELIE(1e-8)],
            [SKLEARN(1e-5, solver="newton-cd"), LIBLINEAR(1e-5)],
            ADELIE(1e-16),
            read=True,
        ),
        "wide-path": Race(
            WIDE,
            ours("ours.path"),
            3,
            [ADELIE(3e-11, path=True)],
            [ADELIE(3e-11, path=True, threaded=True), peer("skglm", "peers.skglm_path")(1e-6)],
            ADELIE(1e-16, path=True),
        ),
        "categories": Race(CATEGORIES, FIT, 8, [CG(3e-6)], [LBFGS(1e-7), LIBLINEAR(1e-5), GLUM(1e-5)], EXACT_CG),
        "cv": Race(
            FIFTH,
            CV,
            15,
            [SKLEARN_CV(3e-5, solver="newton-cholesky")],
            [SKLEARN_CV(3e-5, solver="newton-cholesky", n_jobs=-1), SKLEARN_CV(1e-6, solver="lbfgs")],
            SKLEARN_CV(1e-10, solver="newton-cholesky"),
        ),
    },
    "growth": {
        "multi-growth": Growth(made(workloads.multi, n=20_000), MULTI, FIT),
        "text-growth": Growth(made(workloads.text, n=30_000), TEXT, FIT),
        "text-sgd-growth": Growth(made(workloads.text, n=30_000), TEXT, SGD),
        "wide-growth": Growth(made(workloads.wide, n=100), WIDE, FIT),
        "categories-growth": Growth(made(data.categories, every=10), CATEGORIES, FIT),
        "cv-growth": Growth(made(workloads.tall, n=20_000), FIFTH, CV),
    },
    "inference": {
        "fertility": with_errors(data.fertility, 4, 1e-3),
        "flights": with_errors(data.flights, 3, 1e-3),
        "tall-errors": Race(
            made(data.unpenalised, n=1_000_000, p=100),
            ours("ours.errors"),
            8,
            [SKLEARN_ERRORS(1e-3, solver="newton-cholesky"), INTELEX_ERRORS(3.0)],
            [peer("glum", "peers.glum_errors")(1e-3), peer("statsmodels", "peers.statsmodels")(1e-2)],
            EXACT,
        ),
        "firth": Race(
            made(data.unpenalised, n=10_000, p=20),
            ours("ours.firth"),
            3,
            [FIRTHMODELS(1e-1, backend="numba"), FIRTHMODELS(1e-1, backend="numpy"), LOGISTF(1e-1)],
            exact=FIRTHMODELS(1e-9, backend="numpy"),
        ),
        "margins": Race(
            made(data.many_levels, n=200_000, levels=1000), ours("ours.margins"), 1, [ours("ours.formula")]
        ),
        "coverage": coverage.rows,
    },
    "families": {
        "ordinal": Race(ORDINAL, ours("ours.ordinal"), 20, [ORM(1e2), CLM(1e1)], exact=CLM(1e-6)),
        "ordinal-binary": Race(ORDINAL, ours("ours.ordinal"), 1 / 2.5, [ours("ours.halves")]),
        "delays": Race(made(data.delays), ours("ours.ordinal"), 20, [ORM(1e1)], exact=ORM(1e-3)),
    },
    "grouped": {
        "matched": Race(made(studies.matched), GROUPED, 20, [CLOGIT(1e-3), BRESLOW(1e-3)], exact=BRESLOW(1e-9)),
        "panel": Race(made(studies.panel), GROUPED, 15, [CLOGIT(1e-3)], exact=CLOGIT(1e-9)),
        "absorbed": Race(made(studies.absorbed), GROUPED, 3, [FEGLM(1e-3)], exact=FEGLM(1e-10)),
        "union": Race(made(studies.union), GROUPED, 3, [FEGLM(1e-3)], exact=FEGLM(1e-10)),
        "intercepts": mixed(made(studies.intercepts), GPBOOST(1e-5), GPBOOST(1e-10)),
        "slopes": mixed(made(studies.slopes, bar="||"), GPBOOST(1e-5), GPBOOST(1e-10)),
        "correlated": mixed(made(studies.slopes), GLMER(1e-2), TMB(1e-10)),
        "crossed": mixed(made(studies.crossed), GPBOOST(1e-5), GPBOOST(1e-10)),
        "lectures": mixed(made(studies.lectures), GPBOOST(1e-5), GPBOOST(1e-9)),
        "chemistry": Race(made(studies.chemistry), GROUPED, 100, [CLMM(1e-7)], exact=GROUPED, peer_gap=ROUGH_GAP),
        "corrected": Race(made(studies.union_corrected), GROUPED, 1 / 2, [GROUPED(bias_correction=False)]),
        "quadrature": Race(made(studies.union_random), GROUPED, 1 / 4, [GROUPED(quadrature=1)]),
        "matched-growth": tenfold(studies.matched, sets=100_000),
        "panel-growth": tenfold(studies.panel, people=20_000),
        "absorbed-growth": tenfold(studies.absorbed, n=1_000_000, a=30_000, b=500),
        "intercepts-growth": tenfold(studies.intercepts, n=100_000, a=2_000),
        "slopes-growth": tenfold(studies.slopes, n=50_000, a=500),
        "crossed-growth": tenfold(studies.crossed, n=60_000, a=2_000),
    },
    "studies": {
        "survey": Race(made(studies.survey), GROUPED, 10, [SVYGLM(1e-3)], exact=SVYGLM(1e-12)),
        "survey-plain": Race(made(studies.survey), GROUPED, 1 / 1.5, [ours("formulas.plain")]),
        "replicates": Race(
            made(studies.replicated), GROUPED, 20, [Entry("R svyglm", "formulas.r")(method="replicates")]
        ),
        "cr2": Race(made(studies.planes), GROUPED, 1 / 1.5, [GROUPED(cov="CR1")]),
        "gaps": Race(made(studies.gaps), GROUPED, 1 / 1.5, [ours("formulas.written_out")]),
        "effects": Race(MOTHERS, ours("formulas.asked")(method="marginal_effects"), 20, [EFFECTS]),
        "validate": Race(MOTHERS, ours("formulas.asked")(method="validate"), 10, [VALIDATE]),
    },
    "scoring": {
        "bounds": Race(made(workloads.bounded), FIT, 5, [GLUM(1e-3)], exact=GLUM(1e-8)),
        "bounds-fertility": on_real(made(data.bounded_fertility), 5, GLUM(1e-9), [GLUM(1e-3)], []),
        "one-dict": Race(made(data.credit), ours("ours.one_dict"), 3, [peer("scikit-learn", "peers.sklearn_one_dict")]),
        "hashed-save": Deadline(made(real.hashed), ours("ours.save"), 1),
        "hashed-load": Deadline(made(real.hashed), ours("ours.load"), 1),
    },
    "cores": {"tall-serial": SerialShare(TALL), "multi-serial": SerialShare(MULTI), "text-serial": SerialShare(TEXT)},
    "gpu": {
        "gpu-tall": OnDevice(10_000_000, 100, 2, "float64", 5),
        "gpu-float32": OnDevice(10_000_000, 100, 2, "float32", 5),
        "gpu-multi": OnDevice(2_000_000, 100, 10, "float64", 5),
        "gpu-probe": OnDevice(200_000, 768, 100, "float32", 3),
    },
    "scale": {
        "parquet": scale.streamed,
        "dask": scale.OnCluster(
            10, [DASK_ML(1e-1, solver="newton")], [DASK_ML(1e1, solver="lbfgs"), DASK_ML(1e-3, solver="admm")], EXACT
        ),
    },
    "command": {
        "penguins": Race(PENGUINS, ours("commands.fit_penguins"), 1, [SCRIPT(1e-4, engine="c")]),
        "first-run": Deadline(PENGUINS, ours("commands.first_fit"), 10),
        "csv": Race(
            made(data.mixed_csv, n=1_000_000),
            ours("commands.fit_mixed"),
            5,
            [SCRIPT(1e-1, engine="pyarrow"), SCRIPT(1e-1, engine="c")],
            exact=SCRIPT(1e-10, engine="pyarrow"),
            memory_saving=3,
        ),
        "read-floats": reading(made(data.numeric_csv, n=1_000_000)),
        "read-rounded": reading(made(data.numeric_csv, n=1_000_000, decimals=4)),
        "predict": Race(PENGUINS, ours("commands.predict"), 1, [peer("scikit-learn", "commands.pipeline")]),
        "help": light_help,
        "one-row": Race(SMALL, ours("ours.one_row"), 3, [peer("scikit-learn", "peers.sklearn_one_row")]),
    },
}
