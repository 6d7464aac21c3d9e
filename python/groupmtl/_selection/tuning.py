"""From a penalised model's parameters, as the user gave them, to resolved choices."""

import copy
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from groupmtl._data import Dataset
from groupmtl._data.problem import Setting
from groupmtl._selection.blending import forecast
from groupmtl._selection.scales import Scales, ridge_ladder
from groupmtl._selection.search import Ladder, Search, Searchable
from groupmtl._selection.validation import Validation, negative_loss
from groupmtl._solvers.fit import ROUGH_SHAPE, Fit, rough_family
from groupmtl._solvers.ridge import solve_ridge
from groupmtl._support.parameters import Params, is_auto, is_number
from groupmtl._support.progress import ProgressBar
from groupmtl._support.typing import Floats


class Choice(NamedTuple):
    params: Params
    trials: dict[str, np.ndarray]


class Tunable(Searchable, Protocol):
    """A penalised estimator. Each of its strengths is also an attribute."""

    n_jobs: int | None
    verbose: int
    _path_ascends: ClassVar[bool]

    @property
    def _strengths(self) -> tuple[str, ...]: ...

    def _setting(self, params: Params) -> Setting: ...

    def _switches(self, data: Dataset) -> dict[str, Ladder]: ...

    def _ladder(self, name: str, scales: Scales, earlier: Params) -> Ladder: ...


class _RidgePilot:
    """A plain ridge under a model's settings. It is cheap to tune, and tells the model where to look."""

    def __init__(self, model: Tunable) -> None:
        self._start, self._coefficients = model._start, model._coefficients

    def _advance(self, fit: Fit, params: Params, final: bool) -> Fit:
        return fit.solved(
            lambda each, start: solve_ridge(each, params["ridge"], start, 1e-4, 200), ROUGH_SHAPE
        )


class Tuning:
    """Resolves one model's choices on one data set."""

    def __init__(self, model: Tunable, data: Dataset, validation: Validation) -> None:
        self._model, self._data, self._validation = model, data, validation
        self._switches = model._switches(data)
        self._settled: dict[str, Ladder] = {}  # the switches on which the pilot has the last word
        self._scales: dict[tuple[bool, bool], Scales] = {}

    def choose(self) -> Choice:
        model = self._model
        given = {name: getattr(model, name) for name in model._strengths}
        if all(map(is_number, given.values())):
            params, trials = self._starts() | given, dict[str, np.ndarray]()
        else:
            with ProgressBar(desc=type(model).__name__, unit=" fits", disable=not model.verbose) as progress:
                params, trials = self._search(progress)
        return Choice({name: np.asarray(value).item() for name, value in params.items()}, trials)

    def _search(self, progress: ProgressBar) -> tuple[Params, dict[str, np.ndarray]]:
        model, names = self._model, list(self._switches)
        # The pilot is compared by its loss whatever the scoring: it only sets ranges.
        by_loss = copy.copy(self._validation)
        by_loss.folds, by_loss.score = self._validation.folds, negative_loss
        needs_shape = self._data.family.shape and not self._validation.has_shape and by_loss.folds
        if needs_shape:
            by_loss.score_at(rough_family(self._data))
        self._pilot = Search(
            _RidgePilot(model), [*names, "ridge"], self._ladder, by_loss, model.n_jobs, progress
        )
        if "intercept_penalty" in names and any(len(each.values) > 1 for each in self._switches.values()):
            found = self._pilot.run()
            for name, ladder in self._switches.items():
                self._switches[name] = Ladder(ladder.values, list(ladder.values).index(found[name]))
                # A shared mean is a direction of low rank, which a ridge cannot find without it.
                if self._validation.is_frugal and name != "share_mean":
                    self._settled[name] = Ladder([found[name]])
        if needs_shape:
            self._validation.score_at_errors(self._held_out_forecasts())

        def ladders(name: str, earlier: Params) -> Ladder:
            return self._settled.get(name) or self._ladder(name, earlier)

        search = Search(model, [*names, *model._strengths], ladders, self._validation, model.n_jobs, progress)
        return search.run(), search.trials()

    def _held_out_forecasts(self) -> list[Floats]:
        """The pilot's. They set the one shape at which deviances are compared."""
        pilot = _RidgePilot(self._model)
        params = self._starts() | {"ridge": self._pilot.best_on_path(self._starts())}
        forecasts = []
        for train, test in self._validation.folds:
            fit = pilot._advance(pilot._start(train, params), params, final=False)
            forecasts.append(forecast(test, pilot._coefficients(fit)))
        return forecasts

    def _ladder(self, name: str, earlier: Params) -> Ladder:
        if name in self._switches:
            return self._switches[name]
        if name == "ridge":
            return ridge_ladder(self._scales_for(earlier))
        value = getattr(self._model, name)
        if is_auto(value):
            return self._model._ladder(name, self._scales_for(earlier), earlier)
        values = np.unique(np.asarray(value, dtype=np.float64))
        return Ladder(values if self._model._path_ascends else values[::-1], exhaustive=True)

    def _scales_for(self, params: Params) -> Scales:
        """Sizes hardly depend on the intercepts' penalty, so they are measured under the first one met."""
        key = params["share_mean"], params["standardize"]
        if key not in self._scales:
            problems = Fit.start(self._data, self._model._setting(params)).problems
            switches = {"share_mean": key[0], "standardize": key[1]}
            self._scales[key] = Scales(problems, lambda: self._pilot.best_on_path(self._starts() | switches))
        return self._scales[key]

    def _starts(self) -> Params:
        return {name: ladder.values[ladder.start] for name, ladder in self._switches.items()}
