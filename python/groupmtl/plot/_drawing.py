"""What the pictures share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from groupmtl._estimator.report import cell, label_text
from groupmtl._estimator.tables import MOST_NAMES
from groupmtl._input import listing

MAX_LABELS = 30
_MAX_LABEL_LENGTH = 24
# Users' names are never read as mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
BLUE, RED = "#2166ac", "#b2182b"


def new_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def colour_limit(sizes: np.ndarray) -> float:
    """Just under the largest size: a few extreme tasks would otherwise leave all the others pale."""
    return float(np.quantile(sizes, 0.99, method="higher") or sizes.max() or 1.0)


def find_name(name: Any, names: np.ndarray, parameter: str) -> int:
    places = np.flatnonzero(isinstance(name, str) and names == name)
    if not len(places):
        raise ValueError(f"{parameter} must be one of {listing(names, MOST_NAMES)}, not {name!r}.")
    return int(places[0])


def find_class(model: Any, label: Any) -> tuple[int, str]:
    """The problem of that class, by default the first, and a suffix for the title."""
    if model._model.family.n_problems == 1:
        return 0, ""
    classes = model.classes_.tolist()
    label = classes[0] if label is None else label
    if label not in classes:
        raise ValueError(f"label={label!r} is not one of the classes, {classes}.")
    return classes.index(label), f": class {cell(label)}"


def name_ticks(axis: Axis, names: np.ndarray, title: str, last: tuple[float, str] | None = None) -> None:
    """Names at evenly spaced positions, as many as stay legible in the room that the axis has. `last`
    is a position and a name that is always shown."""
    horizontal = axis is axis.axes.xaxis
    box = axis.axes.get_window_extent()
    inches = (box.width if horizontal else box.height) / axis.axes.figure.dpi
    step = max(-(-len(names) // int(np.clip(7 * inches, 2, MAX_LABELS))), 1)
    half = _MAX_LABEL_LENGTH // 2
    labels = [
        text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"
        for text in label_text(names[::step])
    ]
    places: list[float] = list(range(0, len(names), step))
    if last is not None:
        kept = sum(place <= last[0] - step for place in places)
        places, labels = [*places[:kept], last[0]], [*labels[:kept], last[1]]
    crowded = horizontal and len(labels) * (max(map(len, labels), default=0) + 1) > 10 * inches
    axis.set_ticks(places, labels, fontsize=8, rotation=90 * crowded, **AS_TEXT)
    axis.set_label_text(title if step == 1 else f"{title} (one in {step} is named)", **AS_TEXT)
