"""task_groups, task_affinity and group_stability on fitted models."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import groupmtl
from groupmtl import HierarchicalClassifier
from groupmtl.baselines import WhomRegressor
from groupmtl.datasets import make_bigmtl_regression

MODELS = {
    "Independent": {"lam": 0.01},
    "HTEMTL": {"lam": 0.1, "gamma": 0.05, "beta": 1e-3},
    "GroupTraceNorm": {"lam": 2.0},
    "BiGMTL": {"lam": 2.0},
    "Hierarchical": {},
    "AutoMTL": {"cv": 2, "candidates": [groupmtl.HTEMTLRegressor(lam=0.1, gamma=0.05, beta=1e-3)]},
}


def regressor(name, **params):
    return getattr(groupmtl, f"{name}Regressor")(**MODELS[name] | params, random_state=0)


def rows_for(coef, n_rows=30, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(len(coef)), n_rows)
    X = rng.normal(size=(len(task), coef.shape[1]))
    return X, (X * coef[task]).sum(axis=1) + noise * rng.normal(size=len(task)), task


def fitted(model, rows):
    return model.fit(*rows[:2], task=rows[2])


def two_clusters():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1], 10)
    coef = rng.normal(size=8) + np.outer(2 * truth - 1, rng.normal(size=8)) + 0.1 * rng.normal(size=(20, 8))
    return coef, truth


@pytest.fixture(scope="module")
def planted():
    return make_bigmtl_regression(n_features=12, n_train=30, random_state=0)


@pytest.mark.parametrize("name", MODELS)
def test_subspaces_in_any_units(name, planted):
    model = regressor(name).fit(planted.X * np.logspace(-3, 3, 12), planted.y, task=planted.task)
    assert adjusted_rand_score(planted.groups, model.task_groups()) > 0.8
    assert [len(set(model.task_groups(k))) for k in (1, 2, 5, 20, 30)] == [1, 2, 5, 20, 30]
    affinity, together = model.task_affinity(), planted.groups == planted.groups[:, None]
    # It is made symmetric and clipped to [0, 1], which must change no more than rounding.
    np.testing.assert_allclose(affinity, model._structure.affinity(), atol=1e-12)
    assert affinity[together].mean() > 2 * affinity[~together].mean()


@pytest.mark.parametrize("share_mean", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_clusters_around_a_mean_are_two_groups_and_a_blob_is_one(name, share_mean):
    coef, truth = two_clusters()
    model = fitted(regressor(name, share_mean=share_mean), rows_for(coef))
    np.testing.assert_array_equal(model.task_groups(), truth)
    if name != "HTEMTL":  # whose |Z| ignores the sign of a deviation
        affinity, together = model.task_affinity(), truth == truth[:, None]
        assert affinity[together].mean() > 2 * affinity[~together].mean()
    blob = coef[0] + 0.3 * np.random.default_rng(1).normal(size=(24, 8))
    assert not fitted(model, rows_for(blob, np.resize([3, 10, 100], 24))).task_groups().any()


@pytest.mark.parametrize("name", MODELS)
def test_a_task_and_its_negative_belong_together(name):
    coef, truth = two_clusters()
    model = fitted(regressor(name, share_mean=False), rows_for(coef * np.resize([1, -1], 20)[:, None]))
    np.testing.assert_array_equal(model.task_groups(), truth)


def levels_only(levels, n_rows=30):
    X, y, task = rows_for(np.ones((len(levels), 2)), n_rows)
    return fitted(regressor("Hierarchical", varying=[]), (X, y + levels[task], task))


@pytest.mark.parametrize("odd_level", [-3.0, 0.0, 3.0])
def test_one_group_of_intercepts_is_all_alike(odd_level):
    levels = np.append(odd_level, np.random.default_rng(0).normal(size=19))
    model = levels_only(levels, np.append(2000, np.full(19, 10)))
    assert not model.task_groups().any()
    np.testing.assert_array_equal(model.task_affinity(), 1)


@pytest.mark.parametrize(("origin", "sign"), [(0, 1), (-6, 1), (100, -1)])
def test_the_affinity_of_intercepts_shows_their_groups(origin, sign):
    truth = np.arange(45) % 3
    levels = 6 * truth + 0.3 * np.random.default_rng(0).normal(size=45)
    levels[2] += 12  # a stray, which joins the nearest group
    model = levels_only(origin + sign * levels)
    affinity = model.task_affinity()
    np.testing.assert_array_equal(model.task_groups(), truth)
    np.testing.assert_array_equal(affinity > 0.5, truth == truth[:, None])
    assert affinity[0, 1] > affinity[0, 5]


def test_htemtl_affinity_is_the_papers(planted):
    model = regressor("HTEMTL").fit(planted.X, planted.y, task=planted.task)
    Z = np.abs(model.layers()[-1][1])
    np.testing.assert_allclose(model.task_affinity(), (Z + Z.T) / (Z + Z.T).max(), atol=1e-10)


def test_known_groups_are_reported_as_given():
    rows, known = rows_for(two_clusters()[0]), np.arange(20) % 3
    model = fitted(regressor("GroupTraceNorm", known_groups=known), rows)
    np.testing.assert_array_equal(model.task_groups(), known)
    np.testing.assert_array_equal(model.task_affinity(), known == known[:, None])
    np.testing.assert_array_equal(model.group_stability(*rows[:2], task=rows[2]), 1)


def test_several_classes_give_one_label_per_task():
    coef, truth = two_clusters()
    X, y, task = rows_for(coef, 80)
    model = groupmtl.HTEMTLClassifier(lam=0.1, gamma=0.05, beta=0.01).fit(
        X, np.digitize(y, [-1, 1]), task=task
    )
    np.testing.assert_array_equal(model.task_groups(), truth)
    assert model.task_affinity().shape == (20, 20)


@pytest.mark.parametrize("name", ["Independent", "GroupTraceNorm", "BiGMTL"])
def test_classifiers_find_both_kinds_and_their_absence(name, planted):
    model = getattr(groupmtl, f"{name}Classifier")(**MODELS[name], random_state=0)
    clustered, truth = two_clusters()
    for coef, groups in ((planted.coef, planted.groups), (clustered, truth), (clustered[:10], truth[:10])):
        X, y, task = rows_for(coef, 80)
        assert adjusted_rand_score(groups, model.fit(X, y > 0, task=task).task_groups()) > 0.8


@pytest.mark.parametrize("name", ["BiGMTL", "AutoMTL"])
def test_clear_groups_are_stable(name):
    X, y, task = rows_for(two_clusters()[0][6:14, :3], noise=0.1)
    model = regressor(name).fit(X, y, task=task)
    assert model.task_groups().max() == 1
    assert model.group_stability(X, y, task=task).min() > 0.9


def test_stability_singles_out_a_task_between_the_groups():
    coef, _ = two_clusters()
    coef = np.vstack([coef, coef.mean(axis=0)])
    X, y, task = rows_for(coef, np.append(np.full(20, 30), 5), noise=2.0, seed=2)
    model = regressor("Independent", lam=0.1).fit(X, y, task=task)
    stability = model.group_stability(X, y, task=task)
    assert stability[-1] < 0.95 < stability[:-1].mean()
    np.testing.assert_array_equal(model.set_params(n_jobs=2).group_stability(X, y, task=task), stability)
    with pytest.raises(ValueError, match="task 20 has none"):
        model.group_stability(X[:-5], y[:-5], task=task[:-5])
    with pytest.raises(ValueError, match="21 was not seen"):
        model.group_stability(X, y, task=task + 1)


def test_many_tasks_have_groups_but_no_affinity():
    coef, truth = two_clusters()
    model = fitted(regressor("Independent"), rows_for(np.tile(coef[:, :3], (501, 1)), 8, noise=0.1))
    assert adjusted_rand_score(np.tile(truth, 501), model.task_groups(2)) > 0.95
    with pytest.raises(ValueError, match=r"10,020 × 10,020.*task_groups"):
        model.task_affinity()


def test_many_sparse_features():
    coef, truth = two_clusters()
    X, y, task = rows_for(coef)
    X = sparse.hstack([X, sparse.eye_array(len(X), 50_000) / 10], format="csr")
    model = regressor("Independent", standardize=False).fit(X, y, task=task)
    np.testing.assert_array_equal(model.task_groups(), truth)


def test_bad_requests():
    with pytest.raises(NotFittedError):
        regressor("Independent").task_groups()
    model = fitted(regressor("Independent"), rows_for(np.ones((1, 2))))
    assert model.task_groups().tolist() == [0]
    np.testing.assert_allclose(model.task_affinity(), [[1]])
    for n_groups in (0, 2, 1.0, "two"):
        with pytest.raises(ValueError, match="n_groups"):
            model.task_groups(n_groups)


def test_whom_reports_its_groups_only_where_the_coefficients_show_some():
    data = make_bigmtl_regression(n_train=25, n_features=8, group_sizes=[30], ranks=[8], random_state=0)
    model = WhomRegressor(lam=0.1, n_groups=3).fit(data.X, data.y, task=data.task)
    assert model._structure.theta.argmax(axis=1).any()
    assert not model.task_groups().any()


@pytest.mark.parametrize(("n_rows", "gap", "n_groups"), [(2, 0, 1), (5, 0, 1), (16, 0, 1), (12, 6, 2)])
def test_tasks_with_equal_counts_of_a_few_labels_are_no_group(n_rows, gap, n_groups):
    rng, task = np.random.default_rng(0), np.repeat(np.arange(300), n_rows)
    X = rng.normal(size=(len(task), 1))
    level = gap * (np.arange(300) % 2 - 0.5) if gap else rng.normal(size=300)
    y = rng.logistic(0.3 * X[:, 0] + level[task]) > 0
    model = HierarchicalClassifier(varying=[]).fit(X, y, task=task)
    groups = model.task_groups()
    assert groups.max() + 1 == n_groups
    assert np.array_equal(model.task_affinity() > 0.5, groups == groups[:, None])
    assert model.task_groups(2).max() == 1
