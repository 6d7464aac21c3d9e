import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

from groupmtl._families import Gaussian
from groupmtl._fitted import ScalePrior, TaskPrior
from groupmtl._hierarchy.engine import Engine, given_prior, plan_levels
from groupmtl._hierarchy.own_priors import OwnPriors
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.task_scales import TaskLikelihoods


def test_a_tasks_own_prior_gives_the_posterior_mean_of_the_mixture():
    rng, noise = np.random.default_rng(0), 0.7
    X, y = rng.normal(size=(6, 2, 3)), rng.normal(size=(6, 2))
    shares, centres = np.array([0.3, 0.7]), rng.normal(size=(2, 3))
    roots = np.tril(rng.normal(size=(2, 3, 3)))
    rows = Rows.of_tasks(X.reshape(12, 3), y.ravel(), np.arange(12) // 2, 6, Gaussian())
    engine = Engine(rows, plan_levels(rows, [3]), np.empty((12, 0)), [rows.features])
    engine.infer([given_prior(np.eye(3))], np.empty(0), 2.0, 1e-9)
    tasks = TaskLikelihoods.of(engine)
    prior = TaskPrior(shares=shares, centres=centres, roots=roots, scales=ScalePrior.common(noise))
    own = OwnPriors.of(prior, [(tasks, *group) for group in zip(centres, roots, strict=True)])

    def posterior(t, centre, root):
        V = X[t] @ root @ root.T @ X[t].T + noise * np.eye(2)
        mean = centre + root @ root.T @ X[t].T @ np.linalg.solve(V, y[t] - X[t] @ centre)
        return stats.multivariate_normal(X[t] @ centre, V).logpdf(y[t]), mean

    for t in range(6):
        evidence, means = zip(
            *(posterior(t, *group) for group in zip(centres, roots, strict=True)), strict=True
        )
        expected = special.softmax(np.log(shares) + evidence) @ np.array(means)
        assert_allclose(posterior(t, own.centres[t], own.roots[t])[1], expected, atol=1e-7)
