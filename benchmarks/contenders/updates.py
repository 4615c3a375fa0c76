"""Learning from a stream, one batch after another. Each is judged by its mean log loss on the rows held out."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.contenders.job import Job, scratch
from benchmarks.workloads import Stream


def _by_batches(stream: Stream, model: Any) -> Job:
    from sklearn.base import clone

    def run() -> Any:
        learner = clone(model)
        for X, y in stream.batches:
            learner.partial_fit(X, y, classes=[0, 1])
        return learner

    return Job(run, lambda learner: stream.loss(learner.decision_function(stream.held_out.X)), compiles=True)


def _joined(stream: Stream) -> tuple[Any, np.ndarray]:
    matrices, labels = zip(*stream.batches, strict=True)
    return sparse.vstack(matrices, format="csr"), np.concatenate(labels)


def ours(stream: Stream) -> Job:
    from logitkit import LogisticRegression

    return _by_batches(stream, LogisticRegression(alpha=stream.held_out.alpha))


def one_fit(stream: Stream) -> Job:
    from logitkit import LogisticRegression

    model, (X, y) = LogisticRegression(alpha=stream.held_out.alpha), _joined(stream)
    return Job(lambda: model.fit(X, y), lambda _: stream.loss(model.decision_function(stream.held_out.X)), True)


def sgd(stream: Stream, **settings: Any) -> Job:
    from sklearn.linear_model import SGDClassifier

    return _by_batches(stream, SGDClassifier("log_loss", random_state=0, **settings))


def _write_examples(file: Path, X: Any, y: np.ndarray) -> None:
    with file.open("w") as lines:
        for label, start, stop in zip(2 * y - 1, X.indptr, X.indptr[1:], strict=False):
            entries = zip(X.indices[start:stop].tolist(), X.data[start:stop].tolist(), strict=True)
            print(label, "|", " ".join(f"{column}:{value:.6g}" for column, value in entries), file=lines)


def vowpal_wabbit(stream: Stream, flags: str) -> Job:
    """One pass over its own binary cache of the rows. Writing and parsing their text is not timed."""
    from vowpalwabbit import Workspace

    def vw(arguments: str) -> None:
        Workspace(f"--quiet --loss_function logistic {arguments}").finish()

    def loss(_: None) -> float:
        vw(f"{learning} --final_regressor {model}")
        vw(f"--testonly --initial_regressor {model} --data {held_out} --predictions {logits}")
        return stream.loss(np.loadtxt(logits))

    folder = scratch()
    training, held_out, cache, model, logits = map(folder.joinpath, ["training", "held", "cache", "model", "logits"])
    _write_examples(training, *_joined(stream))
    _write_examples(held_out, stream.held_out.X, stream.held_out.y)
    bits = stream.held_out.X.shape[1].bit_length()
    learning = f"--data {training} --cache_file {cache} --bit_precision {bits} {flags}"
    vw(learning)  # writes the cache
    return Job(lambda: vw(learning), loss)
