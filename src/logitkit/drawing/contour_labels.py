"""Contour labels that keep clear of the data, the frame and each other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.contour import ContourSet

MOST_AVOIDED = 1000  # Points. So many show where the rest are.


def label_contours(ax: Axes, lines: ContourSet, levels: Iterable[float], avoid: np.ndarray, **text: Any) -> None:
    """Label each level once, where its line has the most room."""
    corner, size = ax.dataLim.min, ax.dataLim.size
    taken = (avoid[:: -(-len(avoid) // MOST_AVOIDED)] - corner) / size
    paths = dict(zip(lines.levels, lines.get_paths(), strict=True))
    places = []
    for vertices in (np.asarray(paths[level].vertices) for level in levels):
        if len(vertices):
            spots = (vertices - corner) / size
            from_taken = np.fmin.reduce(np.linalg.norm(spots[:, None] - taken, axis=2), axis=1)
            best = np.fmin(from_taken, np.minimum(spots, 1 - spots).min(axis=1)).argmax()
            places.append(tuple(vertices[best]))
            taken = np.vstack([taken, spots[best]])
    if places:
        ax.clabel(lines, manual=places, **text)
