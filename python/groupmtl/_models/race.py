"""The turns of AutoMTL's candidates. Listed ones are all tuned in full. Its own are searched frugally, and
are dropped as soon as they cannot earn weight, by counts and scores and never by the clock."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from traceback import walk_stack

import numpy as np

from groupmtl._data import RowData
from groupmtl._estimator.base import Estimator
from groupmtl._estimator.penalized import Penalized
from groupmtl._fitted import Drift, MixedTasks, Model
from groupmtl._models.candidates import CANDIDATES, TOO_LARGE, Sizes, complexity
from groupmtl._models.contest import Contest, Entry, OnFold
from groupmtl._models.hierarchical import Hierarchical
from groupmtl._selection.pace import Pace
from groupmtl._selection.validation import negative_loss
from groupmtl._support.parameters import Params

_SWITCHES = ("share_mean", "standardize", "intercept_penalty")
# A subspace or a group must pin down directions that a task's rows would otherwise pay for. Up to three
# slopes, the hierarchical model learns all their correlations and groups itself.
_FEWEST_SLOPES, _FEWEST_RESOLVED = 4, 2.0
# It screens slopes one at a time. With this many numeric columns and few rows a task, it may therefore miss a
# direction that is spread over them all, and what it found says nothing of the others' chances.
_MANY_NUMBERS = 10
# No prior can gain more than the doubt about the slopes costs, and a better one gains a fraction of it. This
# is the least share of the loss that is worth a search.
_LEAST_DOUBT = 0.01
# The validation rows that a search needs: to see gains of a thousandth, and to place a mere yardstick.
_ENOUGH_ROWS, _YARDSTICK_ROWS = 2000, 100
_CLEAR_GAIN = 0.005  # of the loss: more than two tunings of one model differ by
_TUNING_GAIN = 0.1  # what a lasso that is behind may gain from its further choices
_SPARSE_GAIN = 0.2  # more than the refinements of a trace norm make up
_RELEARNING = "Hierarchical on the folds"
_LONG_WORK = 3e11  # multiply-adds: about a minute
_SOLVES, _FITS = 60, 150  # typical of a hierarchical model with its folds, and of a search


@dataclass
class Outcome:
    entrants: list[Entry] = field(default_factory=list)
    helpers: list[Entry] = field(default_factory=list)  # members that get no weight
    dropped: dict[str, str] = field(default_factory=dict)  # with the reasons


def run_listed(
    contest: Contest, listed: list[Estimator], helpers: list[Estimator], title: str | None
) -> Outcome:
    """`title` is that of the progress bar, if there is to be one."""
    candidates, sizes = [*listed, *helpers], contest.sizes
    works = {
        f"{at + 1}. {each._name}": CANDIDATES.get(each._name, CANDIDATES["HTEMTL"]).work(sizes)
        for at, each in enumerate(candidates)
    }
    pace, stages, entries = Pace(title, works), list(works), dict[int, Entry]()
    contest.validation.on_fits = pace.advance
    with pace.bar:
        for at in sorted(range(len(candidates)), key=lambda at: not isinstance(candidates[at], Hierarchical)):
            candidate = candidates[at]
            pace.begin(stages[at], _SOLVES if isinstance(candidate, Hierarchical) else 3 * _FITS)
            if entries or not isinstance(candidate, Hierarchical):
                entries[at] = contest.enter(candidate)
                continue
            entries[at] = contest.open_with(candidate)
            if at < len(listed) or not sizes.needs_rows:  # its errors set the width of Gaussian intervals
                contest.relearn(entries[at])
        pace.finish()
    in_order = [entries[at] for at in range(len(candidates))]
    return Outcome(in_order[: len(listed)], in_order[len(listed) :])


class Race:
    """`obstacles` has, for each of CANDIDATES, why it is not tried or None."""

    def __init__(
        self, contest: Contest, obstacles: dict[str, str | None], make: Callable[[str, Params], Estimator]
    ) -> None:
        self._contest, self._make = contest, make
        self._labels = [label for label, reason in obstacles.items() if reason is None]
        self._dropped = {label: reason for label, reason in obstacles.items() if reason}
        self._entries: dict[str, Entry] = {}
        self._tuned: dict[str, Params] = {}
        self._gains: dict[str, float] = {}  # on Independent

    def run(self, title: str | None) -> Outcome:
        contest, sizes = self._contest, self._contest.sizes
        works = {label: CANDIDATES[label].work(sizes) for label in self._labels}
        openers = [label for label in works if not CANDIDATES[label].needs_slopes]
        others = [label for label in works if label not in openers]
        works[_RELEARNING] = works.get("Hierarchical", 0.0) * (len(contest.validation.folds) - 1)
        pace = Pace(title, works)
        contest.validation.on_fits = pace.advance
        # After a hierarchical model the others seldom run, so they count only once they are sure to.
        sure = {label: works[label] for label in openers} if "Hierarchical" in works else works
        is_told = title is not None or _warn_if_long(sure, sizes)
        with pace.bar:
            for label in openers:
                pace.begin(label, _SOLVES if label == "Hierarchical" else _FITS)
                self._take_turn(label)
            if reason := _nothing_to_find(contest, list(self._entries.values())):
                self._dropped |= dict.fromkeys(others, reason)
            elif not is_told:
                _warn_if_long(works, sizes)
            for label in others:
                if label in self._dropped or (reason := self._no_promise(label)):
                    self._dropped.setdefault(label, reason or "")
                    pace.skip(label)
                else:
                    pace.begin(label, _FITS)
                    self._take_turn(label)
            pace.begin(_RELEARNING, max(len(contest.validation.folds), 1))
            self._settle_hierarchical()
            pace.finish()
        return Outcome(list(self._entries.values()), [], self._dropped)

    def _no_promise(self, label: str) -> str | None:
        """What the earlier turns hold against this one."""
        candidate, folds = CANDIDATES[label], self._contest.validation.folds
        if candidate.needs_rows and not all(isinstance(fold.train, RowData) for fold in folds):
            return TOO_LARGE
        if not candidate.follows:
            return None
        if self._gains.get(candidate.follows, np.inf) < _CLEAR_GAIN:
            return f"it refines {candidate.follows}, which did not beat Independent"
        gain = self._gains.get("JointLasso", 0.0)
        if gain > self._gains.get(candidate.follows, 0.0) + _SPARSE_GAIN:
            return f"it selects no features, and JointLasso gained {gain:.0%} on Independent by doing so"
        return None

    def _take_turn(self, label: str) -> None:
        contest, candidate = self._contest, CANDIDATES[label]
        estimator = self._make(candidate.model, candidate.params)
        if isinstance(estimator, Hierarchical):
            self._entries[label] = contest.open_with(estimator)
            return
        assert isinstance(estimator, Penalized)
        contest.validation.enough_rows = _ENOUGH_ROWS
        mixed = self._entries.get("Hierarchical")
        if label == "Independent" and mixed and _no_room(contest, mixed.member):
            contest.validation.enough_rows = _YARDSTICK_ROWS
            if contest.n_numeric_features < 2:  # there are no units to reconcile
                estimator.set_params(standardize=mixed.member.setting.standardize)
        if tuned := self._tuned.get(candidate.follows or ""):
            # The penalised models agree on the switches.
            estimator.set_params(
                **{name: tuned[name] for name in _SWITCHES if name in estimator.get_params()}
            )
            if reason := candidate.repeats(estimator, contest.validation.data, tuned):
                self._dropped[label] = reason
                return
        # One fold of many outcomes has many cells, but too few rows to drop anyone.
        races = candidate.races and not contest.has_outcomes
        if races and candidate.plain and (reason := self._plainly_behind(label)):
            self._dropped[label] = reason
            return
        choice = contest.choose(estimator)
        self._tuned[label] = choice.params
        results = contest.judge(estimator, choice.params, slice(contest.n_heat_folds if races else 0))
        if results and (reason := self._lost(results)):
            self._dropped[label] = reason
        else:
            self._entries[label] = contest.complete(estimator, choice, results)
            results = self._entries[label].folds
        self._gains[label] = contest.gain(results, self._entries["Independent"].folds)
        if candidate.is_spectral and self._gains[label] < _CLEAR_GAIN and contest.n_heat_folds:
            self._dropped.setdefault(label, "it did not beat Independent, so the slopes show no low rank")
            self._entries.pop(label, None)

    def _plainly_behind(self, label: str) -> str | None:
        contest, candidate = self._contest, CANDIDATES[label]
        if not contest.n_heat_folds:
            return None
        plain = self._make(candidate.model, candidate.params | candidate.plain)
        assert isinstance(plain, Penalized)
        heat = contest.judge(plain, contest.choose(plain).params, slice(contest.n_heat_folds))
        honest = {name: each.folds for name, each in self._entries.items() if not each.n_flattered}
        gap, rival = max((-contest.gain(heat, folds), name) for name, folds in honest.items())
        return f"in its plain form its loss was {gap:.0%} above {rival}'s" if gap > _TUNING_GAIN else None

    def _lost(self, heat: list[OnFold]) -> str | None:
        """Why a candidate with these results on the first folds cannot earn weight, if it cannot."""
        rivals = list(self._entries)

        def gap() -> tuple[int, float] | None:
            return self._contest.hopeless_gap(heat, [self._entries[other].folds for other in rivals])

        found = gap()
        if found and rivals[found[0]] == "Hierarchical":  # flattered folds may not drop anyone
            self._contest.relearn(self._entries["Hierarchical"], len(heat))
            found = gap()
        return found and f"its loss on {len(heat)} fold(s) was {found[1]:.1%} above {rivals[found[0]]}'s"

    def _settle_hierarchical(self) -> None:
        """Against real rivals it must be validated as they are, until it is sure of all the weight or of
        none."""
        contest, entry = self._contest, self._entries.get("Hierarchical")
        entries = list(self._entries.values())
        if entry is None or is_decided(contest, entries):
            return
        complexities = [complexity(each.estimator._name) for each in entries]
        while entry.n_flattered and contest.n_heat_folds:
            blender, (least, most) = contest.blender(entries), contest.flattery(entry)
            if not blender.weigh(complexities, least)[0]:
                self._dropped["Hierarchical"] = "it earned no weight, even with variances from all the rows"
                return
            if entry.superseded and blender.weigh(complexities, most)[0] == 1:
                return
            contest.relearn(entry, max(len(entry.superseded) + 1, contest.n_heat_folds))
        contest.relearn(entry)


def is_decided(contest: Contest, entrants: list[Entry]) -> bool:
    """Whether the hierarchical model is first and takes all the weight unweighed. This holds for listed
    candidates too, so that `best_params_` gives the same fit."""
    by_loss = contest.validation.score is negative_loss
    return by_loss and _nothing_to_find(contest, entrants) is not None


def _nothing_to_find(contest: Contest, entries: list[Entry]) -> str | None:
    """Why no other model can gain on the hierarchical one, given its entry and Independent's. Where tasks do
    better alone, its prior is no guide."""
    if [each.estimator._name for each in entries] != ["Hierarchical", "Independent"]:
        return None
    mixed, alone = entries
    # On top of the hierarchical model's drift no task is alone, and a lead on forward folds is mostly luck.
    has_drift = any(isinstance(term, Drift) for term in mixed.member.terms)
    is_behind = not has_drift and contest.gain(alone.folds, mixed.folds) > 0
    return None if is_behind else _no_room(contest, mixed.member)


def _no_room(contest: Contest, model: Model) -> str | None:
    """Why this hierarchical fit leaves no room for a better structure of the slopes."""
    n_slopes, resolved = _varying_slopes(model)
    n_numbers, rows = contest.n_numeric_features, model.task_rows.mean()
    if n_numbers >= _MANY_NUMBERS and 2 <= rows < 2 * n_numbers:
        return None
    if contest.has_outcomes:  # its prior is no guide, and every slope is in doubt
        resolved = contest.validation.data.n_features
    elif 2 * contest.sizes.n_shared_curves > contest.sizes.n_features:
        return "most features are curves that all tasks share, and only Hierarchical learns their smoothness"
    elif n_slopes < _FEWEST_SLOPES:
        return f"only {n_slopes} slope(s) vary by task, and Hierarchical learns their structure"
    elif resolved < _FEWEST_RESOLVED:
        return f"a task's rows resolve only {resolved:.1f} of its slopes, too few to show a structure"
    if (doubt := resolved / rows) < _LEAST_DOUBT:
        return f"tasks have so many rows that doubt about their slopes is only {doubt:.1%} of the loss"
    return None


def _varying_slopes(model: Model) -> tuple[int, float]:
    """How many vary by task, and how many of them a typical task's rows resolve: the sum of the shares of
    their variances that the posterior means have. Of several classes, the most."""
    assert isinstance(model.task_term, MixedTasks)
    counts, resolved = [], []
    for each in model.task_term.deviations:
        known = each.rows @ np.square(each.means[:, 1:])
        total = known + each.rows @ np.square(each.roots[:, 1:]).sum(axis=2)
        counts.append(len(known))
        resolved.append(float((known / np.where(total > 0, total, 1.0)).sum()))
    return max(counts), max(resolved)


def _warn_if_long(works: dict[str, float], sizes: Sizes) -> bool:
    if sum(works.values()) <= _LONG_WORK:
        return False
    sharing = [label for label, each in CANDIDATES.items() if label in works and each.model != "Independent"]
    advice = f"{min(sharing, key=works.__getitem__)} alone is faster" if sharing else "Fewer folds are faster"
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    warnings.warn(
        f"AutoMTL may take a minute or more on {sizes.n_tasks:,} tasks of {sizes.n_features:,} features. "
        f"{advice}, and verbose=1 shows the time left.",
        stacklevel=1 + len(list(takewhile(lambda name: name.startswith("groupmtl._"), modules))),
    )
    return True
