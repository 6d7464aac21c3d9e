import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import metrics as reference
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

from groupmtl.metrics import error_rate, mae, mean_auc, rmse, task_scorer

RNG = np.random.default_rng(0)
TASK = RNG.choice(["a", "b", "c"], 60, p=[0.2, 0.3, 0.5])
WEIGHT = RNG.integers(0, 4, 60)
LABELS, GUESSES = RNG.choice(["no", "yes"], (2, 60))
VALUES, SCORES = RNG.integers(0, 5, (2, 60)).astype(float)


@pytest.mark.parametrize(
    ("ours", "theirs", "truth", "prediction"),
    [
        (rmse, reference.root_mean_squared_error, VALUES, SCORES),
        (mae, reference.mean_absolute_error, VALUES, SCORES),
        (error_rate, reference.zero_one_loss, LABELS, GUESSES),
        (mean_auc, reference.roc_auc_score, LABELS, SCORES),
    ],
)
def test_measures_match_scikit_learn(ours, theirs, truth, prediction):
    expected = {
        task: theirs(truth[task == TASK], prediction[task == TASK], sample_weight=WEIGHT[task == TASK])
        for task in "abc"
    }
    pooled = theirs(truth, prediction, sample_weight=WEIGHT)
    overall = np.mean(list(expected.values())) if ours is mean_auc else pooled
    assert ours(truth, prediction, task=TASK, sample_weight=WEIGHT, per_task=True) == pytest.approx(expected)
    assert ours(truth, prediction, task=TASK, sample_weight=WEIGHT) == pytest.approx(overall)

    wide = pd.DataFrame({task: pd.Series(truth).where(task == TASK) for task in "cab"})
    repeated = np.column_stack([prediction] * 3)
    assert ours(wide, repeated, sample_weight=WEIGHT, per_task=True) == pytest.approx(expected)


def test_auc_leaves_out_a_task_with_one_class():
    with pytest.warns(UndefinedMetricWarning, match="'b'"):
        assert mean_auc([0, 1, 1], [0.1, 0.2, 0.0], task=list("aab")) == 1


@pytest.mark.parametrize(
    ("measure", "prediction", "message"),
    [(rmse, [1], "shape"), (mae, [1, np.nan], "NaN"), (error_rate, [0.2, 0.9], "continuous")],
)
def test_wrong_predictions_are_refused(measure, prediction, message):
    with pytest.raises(ValueError, match=message):
        measure([0, 1], prediction)


X = np.column_stack([np.unique(TASK, return_inverse=True)[1], SCORES])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"scoring": "neg_mean_squared_error"},
        {"scoring": reference.get_scorer("neg_mean_squared_error")},
        {"scoring": reference.mean_squared_error, "greater_is_better": False},
    ],
)
def test_scorer_gives_each_task_one_vote(arguments):
    model = Ridge().fit(X, VALUES)
    errors = rmse(VALUES, model.predict(X), task=TASK, sample_weight=WEIGHT, per_task=True)
    scorer = pickle.loads(pickle.dumps(task_scorer(**arguments, task_column=0)))
    assert scorer(model, X, VALUES, WEIGHT) == pytest.approx(-np.mean(np.square(list(errors.values()))))


def test_scorer_copes_with_a_task_of_one_class():
    labels = np.where(TASK == "a", "no", LABELS)
    model = LogisticRegression().fit(X, labels)
    probability = model.predict_proba(X)[:, 1]
    losses = -np.log(np.where(labels == "yes", probability, 1 - probability))
    expected = -np.mean([losses[task == TASK].mean() for task in "abc"])
    assert task_scorer("neg_log_loss", task_column=0)(model, X, labels) == pytest.approx(expected)
    both = TASK != "a"
    expected = mean_auc(labels[both], probability[both], task=TASK[both])
    assert task_scorer("roc_auc", task_column=0)(model, X, labels) == pytest.approx(expected)


def test_scorer_refuses_a_misspelt_name_at_once():
    with pytest.raises(ValueError, match="not a valid scoring value"):
        task_scorer("rmse")


def by_task(values):
    return np.mean([values[task == TASK].mean() for task in "abc"])


def squared_miss(y_true, y_proba, pos_label=None):
    return np.mean(((y_true == pos_label) - y_proba) ** 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [(0, 1), (1, 2), (-1, 1), (2, 5), ("no", "yes"), (False, True)])
@pytest.mark.parametrize("lone", [0, 1])
def test_scores_of_a_task_with_one_class_use_the_model_s_classes(classes, lone):
    positive = np.where(TASK == "a", lone, LABELS == "yes")
    labels = np.array(classes)[positive]
    model = LogisticRegression().fit(X, labels)
    p, margin = model.predict_proba(X)[:, 1], model.decision_function(X)
    log_loss, brier = -by_task(-np.log(np.where(positive, p, 1 - p))), -by_task((positive - p) ** 2)
    as_scorer = reference.make_scorer(reference.log_loss, response_method="predict_proba")
    for scoring, kwargs, expected in [
        ("neg_brier_score", {}, brier),
        (reference.get_scorer("neg_brier_score"), {}, brier),
        (reference.brier_score_loss, {"greater_is_better": False}, brier),
        (squared_miss, {}, -brier),
        (reference.get_scorer("neg_log_loss"), {}, log_loss),
        (reference.log_loss, {"normalize": True}, log_loss),
        (partial(reference.log_loss, normalize=True), {}, log_loss),
        (as_scorer, {}, -log_loss),
        (reference.hinge_loss, {}, -by_task(np.maximum(1 - (2 * positive - 1) * margin, 0))),
    ]:
        found = task_scorer(scoring, task_column=0, **kwargs)(model, X, labels)
        assert found == pytest.approx(expected), scoring


@pytest.mark.parametrize("metric", [reference.d2_log_loss_score, reference.roc_auc_score, mean_auc])
@pytest.mark.parametrize("kwargs", [{}, {"greater_is_better": True}])
def test_a_metric_of_probabilities_gets_them_and_skips_a_task_of_one_class(metric, kwargs):
    labels = np.where(TASK == "a", "no", LABELS)
    model = GaussianNB().fit(X, labels)
    p = model.predict_proba(X)[:, 1]
    expected = np.mean([metric(labels[task == TASK], p[task == TASK]) for task in "bc"])
    assert task_scorer(metric, task_column=0, **kwargs)(model, X, labels) == pytest.approx(expected)


def test_a_task_may_lack_one_of_three_classes():
    labels = np.where(TASK == "a", VALUES % 2 * 2, VALUES % 3).astype(int)
    model = GaussianNB().fit(X, labels)
    p = model.predict_proba(X)

    def score(scoring):
        return task_scorer(scoring, task_column=0)(model, X, labels)

    assert score("neg_log_loss") == pytest.approx(by_task(np.log(p[np.arange(60), labels])))
    assert score("top_k_accuracy") == pytest.approx(by_task(p.argmin(axis=1) != labels))
    areas = [reference.roc_auc_score(labels[t == TASK], p[t == TASK], multi_class="ovr") for t in "bc"]
    assert score("roc_auc_ovr") == pytest.approx(np.mean(areas))


def test_text_labels_have_the_greater_as_the_positive_class():
    model = GaussianNB().fit(X, LABELS)
    found, wanted = model.predict(X) == "yes", LABELS == "yes"
    expected = np.mean([found[wanted & (task == TASK)].mean() for task in "abc"])
    assert task_scorer("recall", task_column=0)(model, X, LABELS) == pytest.approx(expected)


def test_a_label_that_the_model_never_saw_has_no_probability():
    model, labels = GaussianNB().fit(X, LABELS), np.where(TASK == "a", "maybe", LABELS)
    with pytest.raises(ValueError, match="'maybe'"):
        task_scorer("neg_brier_score", task_column=0)(model, X, labels)
    assert task_scorer(task_column=0)(model, X, labels) == pytest.approx(by_task(model.predict(X) == labels))


@pytest.mark.filterwarnings("ignore:The scoring median=")
@pytest.mark.parametrize("routing", [False, True])
def test_a_search_with_several_scorers_hands_them_the_weights(routing):
    train, test, weight = np.arange(30), np.arange(30, 60), WEIGHT + 1.0
    names = {"mae": "neg_mean_absolute_error", "mse": None}
    names["median"] = lambda y_true, y_pred: np.median(y_true - y_pred)  # takes no weights
    scoring = {key: task_scorer(name, task_column=0) for key, name in names.items()}
    with sklearn.config_context(enable_metadata_routing=routing):
        model = Ridge().set_fit_request(sample_weight=True) if routing else Ridge()
        search = GridSearchCV(model, {"alpha": [1.0]}, scoring=scoring, refit=False, cv=[(train, test)])
        results = search.fit(X, VALUES, sample_weight=weight).cv_results_
    predicted = Ridge().fit(X[train], VALUES[train], weight[train]).predict(X[test])
    # Without routing, scikit-learn 1.6 gives weights to no scorer.
    weighted = routing or not sklearn.__version__.startswith("1.6.")
    errors = mae(
        VALUES[test],
        predicted,
        task=TASK[test],
        sample_weight=weight[test] if weighted else None,
        per_task=True,
    )
    assert results["mean_test_mae"] == pytest.approx(-np.mean(list(errors.values())))
    medians = [np.median((VALUES[test] - predicted)[TASK[test] == task]) for task in "abc"]
    assert results["mean_test_median"] == pytest.approx(np.mean(medians))
