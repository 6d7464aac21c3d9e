"""Models that a release saved give the answers that they gave then."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import groupmtl
from storage.rich_models import CASES, SAVED, answers_before_and_after_adding

FILES = sorted(SAVED.glob("*/*.groupmtl"))


def test_every_case_has_a_file():
    assert set(CASES) == {path.stem for path in FILES}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_answers_are_the_releases_even_after_saving_again(path, tmp_path):
    groupmtl.load(path).save(tmp_path / "again")
    model = groupmtl.load(tmp_path / "again")
    assert model.summary() == groupmtl.load(path).summary()
    found = answers_before_and_after_adding(model, CASES[path.stem]())
    for name, expected in np.load(path.with_suffix(".npz")).items():
        if (path.parent.name, path.stem) == ("0.1.0", "hierarchical-wide-labels") and "affinity" in name:
            # Only its intercepts vary, in one group, and that release gave the lowest an affinity of 0.
            assert not found[name.replace("affinity", "groups")].any()
            assert_array_equal(found[name], np.ones_like(expected))
        elif expected.dtype.kind == "f":
            # New tasks are fitted afresh, to a solver's tolerance.
            tolerance = 1e-5 if name.startswith("added") else 1e-9
            if name.startswith("added") and hasattr(model, "classes_") and path.parent.name == "0.1.0":
                # That release weighed a new task's priors by a variational bound, which is less accurate.
                tolerance = 1e-3 if "Hierarchical" in type(model).__name__ else 0.05
            assert_allclose(found[name], expected, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert_array_equal(found[name], expected, err_msg=name)


def test_an_old_classifier_averages_over_unseen_tasks_as_a_new_one_does():
    """The old one has shrunk its population's effects more."""
    case = CASES["hierarchical-classes"]()
    old = groupmtl.load(SAVED / "0.1.0" / "hierarchical-classes.groupmtl")
    new = case.model.fit(case.training.X, case.training.y)
    found = [each.set_params(unknown_task="ignore").predict_proba(case.unseen.X) for each in (old, new)]
    assert_allclose(*found, atol=0.06)
