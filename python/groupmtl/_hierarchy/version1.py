"""`add_tasks` for a hierarchical model from a file in format 1.

Its solutions' state has the "columns" that it used, the "weights" of a few stages, and the prior of stage j's
group k under "{j}.{k}.{name}". The varying columns come first.
"""

from dataclasses import replace

import numpy as np

from groupmtl._data import RowData
from groupmtl._fitted import Model, Noise, ScalePrior
from groupmtl._hierarchy.coordinates import Coordinates
from groupmtl._hierarchy.placing import Component, place
from groupmtl._support.typing import Floats


def with_new_tasks(model: Model, data: RowData) -> Model:
    state = model.solutions[0].state
    coordinates, columns = Coordinates(model.space, float(state["target_scale"])), state["columns"]
    placed = [
        place(replace(rows, features=rows.features[:, columns]), _mixtures(solution.state))
        for rows, solution in zip(coordinates.rows(data), model.solutions, strict=True)
    ]
    added = np.zeros((len(placed), data.n_tasks, data.n_features + 1))
    added[..., columns] = [each.means for each in placed]
    if model.noise is None:
        return model.with_tasks(data.task_rows, coordinates.to_user_units(added))
    noise = coordinates.target_scale**2 * state["noise_doubt"] * placed[0].expected_noise
    variances = np.insert(model.noise.variances, -1, noise)
    model = model.with_tasks(data.task_rows, coordinates.to_user_units(added), placed[0].covariances[None])
    return replace(model, noise=Noise(variances, np.ones(len(variances))))


def _mixtures(state: dict[str, Floats]) -> list[tuple[float, list[Component]]]:
    def component(key: str) -> Component:
        centre, factor = state[key + "centre"], state[key + "factor"]
        root = np.zeros((len(centre), max(len(factor), 1)))
        root[: len(factor), : len(factor)] = factor
        ratios, log_weights, noises = (state[key + name] for name in ("ratios", "log_weights", "noises"))
        scales = ScalePrior(ratios, log_weights, noises, float(state[key + "freedom"]))
        return Component(float(state[key + "share"]), centre, root, state[key + "spread"], scales)

    groups = sorted(key.removesuffix("share") for key in state if key.endswith(".share"))
    return [
        (weight, [component(key) for key in groups if key.startswith(f"{stage}.")])
        for stage, weight in enumerate(state["weights"])
    ]
