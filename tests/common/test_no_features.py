"""A model with no feature but the task."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier

import groupmtl
from common.cases import assert_same_fit, every_estimator, fixed, main_estimators, response, searching

TASK = np.repeat(np.arange(12), 20)
LEVEL = np.repeat([-1.5, 1.5], 6)
FRAME = pd.DataFrame({"site": TASK})


def target(cls):
    y = LEVEL[TASK] + 1.5 * np.random.RandomState(0).standard_normal(len(TASK))
    return y > 0 if is_classifier(cls()) else y


@every_estimator
@pytest.mark.filterwarnings("error")
def test_intercepts_alone_fit_and_report(cls, tmp_path):
    y = target(cls)
    model = searching(cls, task_column="site").fit(FRAME, y)
    assert model.coef_.shape == (12, 0)
    assert_allclose(response(model, FRAME), model.intercept_[TASK])
    assert_allclose(model.intercept_, LEVEL, atol=2 if is_classifier(model) else 1)
    assert_array_equal(model.task_groups(2), LEVEL > 0)
    assert model.task_affinity().shape == (12, 12)
    assert "(intercept)" in model.summary()
    assert_array_equal(model.coef_table()["coef"], model.intercept_)
    model.add_tasks(FRAME[:20].assign(site=99), y[-20:]).save(tmp_path / "model")
    assert groupmtl.load(tmp_path / "model").intercept_[-1] == pytest.approx(model.intercept_[-2], abs=0.7)


@main_estimators
def test_every_way_to_give_no_feature(cls):
    y, nothing = target(cls), np.empty((len(TASK), 0))
    expected = fixed(cls, task_column="site").fit(FRAME, y)
    assert_same_fit(fixed(cls).fit(nothing, y, task=TASK), expected)
    assert_same_fit(fixed(cls, task_column=0).fit(sparse.csr_array(TASK[:, None]), y), expected, atol=2e-3)
    beside_a_constant = fixed(cls).fit(np.ones((len(TASK), 1)), y, task=TASK)
    assert_allclose(expected.intercept_, beside_a_constant.intercept_, atol=2e-3)
    assert fixed(cls).fit(nothing[:20], y.reshape(12, 20).T).predict(nothing[:3]).shape == (3, 12)
    with pytest.raises(ValueError, match="nothing to fit"):
        fixed(cls, task_column="site", fit_intercept=False).fit(FRAME, y)
