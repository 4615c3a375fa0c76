"""`logitkit tour`: two known results on the iris data, and the tutorial's pictures."""

from __future__ import annotations

import textwrap
import warnings
from pathlib import Path

import click

from logitkit.runtime.errors import ConvergenceWarning, SeparationWarning, import_extra
from logitkit.teaching import lessons

DOTS_PER_INCH = 110
WIDTH = 88


def run(folder: Path) -> None:
    """Print the results, and write a PNG file for each lesson."""
    import_extra("matplotlib", "plot")
    from matplotlib.figure import Figure

    from logitkit.teaching.lessons import LESSONS

    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():  # These descents stop short on purpose, and the text says so.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", SeparationWarning)
        click.echo(f"{_first_result()}\n\n{_second_result()}\n\nPictures in {folder}")
        for lesson in LESSONS:
            figure, name = Figure(layout="constrained"), f"{lesson.__name__}.png"
            lesson(figure)
            figure.savefig(folder / name, dpi=DOTS_PER_INCH)
            click.echo(f"  {name:<19}{lesson.__doc__}")


def _first_result() -> str:
    runs = {"old UCI copy": lessons.setosa_by_sepals(old_copy=True), "corrected copy": lessons.setosa_by_sepals()}
    model, X, y = runs["corrected copy"]
    return _paragraphs(
        "Result 1: setosa against versicolor, by sepal length and width",
        "Mean gradient from w = (1, 1), b = 4, at a rate of 0.001, for 10,000 iterations.",
        *(
            f"{name + ':':<16}w = ({fit.coef_[0, 0]:.8f}, {fit.coef_[0, 1]:.8f}), b = {fit.intercept_[0]:.12f}"
            for name, (fit, _, _) in runs.items()
        ),
        str(model.distance_from_optimum(X, y)),
    )


def _second_result() -> str:
    (model, X, y), right = lessons.virginica_by_unit_rows()
    history = model.history_
    last_rise = history.iterations[1:][history.loss[1:] > history.loss[:-1]].max(initial=0)
    return _paragraphs(
        "Result 2: virginica against versicolor, by four columns with rows scaled to length 1",
        "Summed gradient from a random start, at a rate of 0.1, for 4,000 iterations.",
        f"{right} of {lessons.HELD_OUT} held-out rows are right.",
        f"Rates below {model.stable_rate_:.3f} are stable, so this loss oscillates, until step {last_rise}.",
        str(model.distance_from_optimum(X, y)),
    )


def _paragraphs(title: str, *lines: str) -> str:
    return "\n".join(
        [title, *(textwrap.fill(line, WIDTH, initial_indent="  ", subsequent_indent="  ") for line in lines)]
    )
