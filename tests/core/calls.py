"""A valid call of every entry point of the C++ core, on a small problem of any shape."""

import numpy as np

from core.cases import ROUGH, Case
from groupmtl._support.native import core

STEPS = 5


def _learned(evidence, design, priors=None):
    """All that a mixed model gives. An object that the core has accepted must be safe to use so."""
    found = evidence.learn(*design.learn_arguments(priors=priors, max_iter=2, tol=ROUGH))
    evidence.finish()
    return found, evidence.levels(0), evidence.pairs(), evidence.variances(), evidence.summaries(0)


def _levels(c):
    design = c.design()

    def call(*arguments):
        return _learned(core.Evidence(core.Levels(*arguments), *design.evidence_arguments()[1:]), design)

    return call, *design.levels_arguments()


def _evidence(c):
    design = c.design()
    return lambda *arguments: _learned(core.Evidence(*arguments), design), *design.evidence_arguments()


def _prior(make, design, arguments):
    def call(*arguments):
        priors = [make(*arguments), *design.priors()[1:]]
        return _learned(core.Evidence(*design.evidence_arguments()), design, priors)

    return call, *arguments


def _given_prior(c):
    design = c.design()
    precisions = c.positive(2, 1, 1) * np.eye(design.widths[0])
    return _prior(core.given_prior, design, (precisions, c.rng.integers(2, size=c.T), c.positive(c.T)))


def _learn(c):
    design = c.design("cholesky" if c.seed % 4 == 2 else "scaled")
    return core.Evidence(*design.evidence_arguments()).learn, *design.learn_arguments(max_iter=2, tol=ROUGH)


def _set_rows(c):
    design = c.design()
    evidence = design.solve(tol=ROUGH)[0]

    def call(*arguments):
        evidence.set_rows(*arguments)
        return _learned(evidence, design)

    return call, -design.offsets, 2 * design.precisions


def _solve_deviations(c):
    design = c.design()
    return design.solve(tol=ROUGH)[0].solve, c.normal(int(np.dot(design.sizes, design.widths)), 2)


def _matched_sites(c):
    return core.matched_sites, c.family, c.y, c.positive(c.n), c.normal(c.n), c.positive(c.n) / 4


def _level_profiles(c):
    summaries = c.evidence().summaries(0)[:5]
    q = summaries[2].shape[1]
    root = np.tril(c.positive(q, q))
    prior = c.normal(q), root, np.linalg.inv(root), c.positive(c.size()), c.positive(c.T)
    return core.level_profiles, *summaries, *prior


def _unrolled(c):
    arguments = (c.squared().problem(), c.squared().problem(), c.theta(), 0.5, 0.1, STEPS)
    dual = core.unrolled_hypergradient(*arguments, [])[3] if c.seed % 2 else []
    return core.unrolled_hypergradient, *arguments, dual


def _halves_arguments(c):
    return c.squared().problem(), c.normal(3 * c.T, c.d + 2), 3 * np.arange(c.T + 1), c.point(), 0.5, 0.1, 0.3


def _rough_halves(c):
    def call(theta, held, tol, *arguments):
        halves = core.RoughHalves(*arguments)
        return halves.hypergradient(theta, held > 0, tol) if c.d else halves.resolves(1)

    return call, c.theta(), c.normal(3 * c.T), 1e-3, *_halves_arguments(c)


def _descend(c):
    def call(theta, gradient, steps):
        return core.descend_memberships(theta, lambda _: gradient, steps, bool(c.seed % 2))

    theta = c.theta()
    return call, theta, c.normal(*theta.shape), STEPS


def _minimize(c):
    """What the callbacks return comes in as arguments, so that it can be spoilt like any other."""

    def call(start, gradient_shift, scales, tol, steps):
        def evaluate(x):
            return (x**2).sum() / 2, x + gradient_shift if x.shape == gradient_shift.shape else gradient_shift

        return core.minimize(start, evaluate, lambda x: False, lambda g: g * scales, tol, steps)

    return call, c.normal(c.d), np.zeros(c.d), c.positive(c.d), 1e-6, STEPS


def _prepare(c):
    preconditioner = core.TaskPreconditioner(c.problem(), 10.0)
    return lambda point, metric: preconditioner.prepare(point, lambda shaped: metric), c.point(), c.metric()


def _sparse_path_arguments(c):
    center, multiplier, shared, *ridges_and_weights = c.space()
    shared[-1] = 0
    return core.Problem(c.term(), center, multiplier, shared, *ridges_and_weights), c.point()


def _solve_sparse(c):
    groups = np.arange(c.T) % c.size()
    weights = c.positive(c.d, groups.max() + 1)
    return core.SparsePath(*_sparse_path_arguments(c)).solve, groups, 0.5, 0.2, 0.1, weights, 1e-6, 3 * STEPS


def _panel_arguments(c):
    return c.positive(4), c.starts, np.sort(c.normal(c.n).round(1)), c.positive(c.n) * (c.normal(c.n) > -1)


def _panel(c):
    return core.Panel(*_panel_arguments(c))


def _forest_arguments(case):
    """A tree that splits on a number and then on a code, and a tree of one leaf."""
    inputs = np.column_stack([case.normal(case.n), case.rng.choice([0, 1, 300, np.nan], case.n)])
    splits = (
        np.array([0, 1]),
        case.normal(2),
        np.array([-1, 0]),
        np.array([[~0, 1], [~1, ~2]]),
        np.full(2, 0.3),
    )
    return inputs, np.array([0, ~3]), *splits, np.ones((1, 32), np.uint8), case.normal(4, case.T)


def _direct(name, arguments):
    return {name: lambda c: (getattr(core, name), *arguments(c))}


def _method(name, owner, arguments=lambda c: ()):
    return {name: lambda c: (getattr(owner(c), name.split(".")[1]), *arguments(c))}


# By name, a function from a case to the callable and its arguments.
CALLS = {
    **_direct("gaussian", lambda c: ()),
    **_direct("logistic", lambda c: ()),
    **_direct("poisson", lambda c: ()),
    **_direct("negative_binomial", lambda c: c.positive(1).tolist()),
    **_direct("student", lambda c: c.positive(2).tolist()),
    **_method("Family.losses", lambda c: c.family, lambda c: (c.normal(c.n), c.y)),
    **_method("Family.normalisers", lambda c: c.family, lambda c: [c.y]),
    **_method("Family.shape", lambda c: c.family),
    **_method("Family.with_shape", lambda c: core.negative_binomial(1.0), lambda c: [2.0]),
    "narrow_rows": lambda c: (core.narrow_rows, c.X),
    "dense_term": lambda c: c.laid_out("dense").term_call(),
    "sparse_term": lambda c: c.laid_out("sparse").term_call(),
    "gram_term": lambda c: c.laid_out("gram").term_call(),
    **_direct("gather_rows", lambda c: (c.parts(), c.normal(c.d), c.order)),
    **_direct("reduce_to_grams", lambda c: (c.parts(), c.normal(c.d), *c.observations())),
    **_direct("sort_by_key", lambda c: (c.order, len(c.X))),
    **_method("Term.losses", Case.term, lambda c: [c.point()[:-1]]),
    **_method(
        "Term.margins",
        lambda c: c.laid_out(c.layout.replace("gram", "dense")).term(),
        lambda c: [c.point()[:-1]],
    ),
    **_method("Term.moments", Case.term),
    **_direct("sum_of_squares", lambda c: [c.X]),
    **_direct(
        "fitted_coefficients",
        lambda c: (c.point(), 1.0 * (np.arange(c.T) != 1), c.normal(c.d), c.positive(c.d + 1), 0.5),
    ),
    **_direct("code_whole_numbers", lambda c: [c.order if c.weighted else 1.0 * c.order]),
    **_direct("Problem", lambda c: (c.term(), *c.space())),
    **_method("Problem.evaluate", Case.problem, lambda c: [c.point()]),
    **_method("Problem.hessian_product", Case.problem, lambda c: [c.point(), c.point()]),
    **_method("Problem.hessian_diagonals", Case.problem, lambda c: [c.point()]),
    **_method("Problem.task_hessians", Case.problem, lambda c: [c.point()]),
    **_direct("solve_ridge", lambda c: (c.problem(), c.point(), 0.5, 1e-6, STEPS)),
    **_direct("SelfExpressionPath", lambda c: (c.problem(), 1.0, 0.1)),
    **_method(
        "SelfExpressionPath.solve",
        lambda c: core.SelfExpressionPath(c.problem(), 1.0, 0.1),
        lambda c: (c.point(), 0.5, 1e-6, STEPS),
    ),
    **_direct("solve_self_expression", lambda c: (c.problem(), c.point(), 1.0, 0.5, 0.1, 1e-6, STEPS)),
    **_direct(
        "solve_trace_norm", lambda c: (c.problem(), c.point(), c.theta(), 0.5, 0.1, 1e-3, STEPS, c.weighted)
    ),
    **_direct(
        "start_factored",
        lambda c: (c.problem(), c.point(), *c.positive(2, 1 + c.size()), 0.1, c.hidden(), 1e-6, STEPS),
    ),
    **_direct("solve_factored", lambda c: (c.problem(), *c.factored(), 1e-6, STEPS)),
    **_direct("factored_gradient", lambda c: (c.problem(), *c.factored())),
    **_direct("Alternation", lambda c: c.alternation_arguments(c.size())),
    **_method("Alternation.objective", Case.alternation),
    **_method("Alternation.update_coefficients", Case.alternation, lambda c: (1e-6, STEPS)),
    **_method("Alternation.update_by_admm", lambda c: c.alternation(1), lambda c: [1e-1]),
    **_method(
        "Alternation.update_proximally", Case.alternation, lambda c: (c.seed % 2, c.hidden(), 1e-6, STEPS)
    ),
    **_method("Alternation.layer_gradient", Case.alternation, lambda c: (c.seed % 2, c.hidden())),
    **_method("Alternation.point_gradient", Case.alternation),
    **_method("Alternation.points", Case.alternation),
    **_method("Alternation.layers", Case.alternation),
    **_direct("svd", lambda c: [c.W()]),
    **_direct("symmetric_eigen", lambda c: [(W := c.W()).T @ W, 0.5]),
    **_direct("invert_cholesky", lambda c: [(W := c.W()).T @ W]),
    **_direct("product", lambda c: (c.normal(3, 2), c.normal(9, 3), True, c.normal(9, 2), False, c.weighted)),
    **_direct("add_lower_outer", lambda c: (c.normal(5, 5), c.normal(5, 3), False)),
    **_direct("apply_inverse", lambda c: (c.positive(5, 5), c.normal(5), c.weighted)),
    **_direct("exp_and_log", lambda c: [c.positive(7)]),
    **_direct("svt", lambda c: (c.W(), 0.5)),
    **_direct("hte_forward", lambda c: (c.W(), *c.layer())),
    **_direct("hte_backward", lambda c: (c.W(), *c.layer(), c.W())),
    **_direct("expressed_directions", lambda c: (c.W(), 1.0, 0.5)),
    **_direct("self_expression_admm", lambda c: (c.W(), 1.0, 0.5, 1e-6, STEPS)),
    **_direct("spectral_ball_prox", lambda c: (c.W(), 0.5)),
    **_direct(
        "implicit_hypergradient",
        lambda c: (c.problem(), c.problem(), c.theta(), 0.5, 0.1, 0.3, c.point(), 1e-3),
    ),
    "unrolled_hypergradient": _unrolled,
    **_direct("project_on_simplex", lambda c: [c.W()]),
    "descend_memberships": _descend,
    "RoughHalves": _rough_halves,
    **_method("RoughHalves.resolves", lambda c: core.RoughHalves(*_halves_arguments(c)), lambda c: [2]),
    "RoughHalves.hypergradient": _rough_halves,
    "Levels": _levels,
    **_method("Levels.is_exact", lambda c: core.Levels(*c.design().levels_arguments())),
    "scaled_prior": lambda c: _prior(core.scaled_prior, (design := c.design()), design.prior_arguments(0)),
    "cholesky_prior": lambda c: _prior(
        core.cholesky_prior, (design := c.design("cholesky")), design.prior_arguments(0)
    ),
    "given_prior": _given_prior,
    "Evidence": _evidence,
    "Evidence.learn": _learn,
    "Evidence.set_rows": _set_rows,
    **_method("Evidence.finish", Case.evidence),
    **_method("Evidence.shared", Case.evidence),
    **_method("Evidence.levels", Case.evidence, lambda c: [c.seed % 3]),
    **_method("Evidence.pairs", Case.evidence),
    "Evidence.solve": _solve_deviations,
    **_method("Evidence.margins", Case.evidence),
    **_method("Evidence.variances", Case.evidence),
    **_method("Evidence.sites", Case.evidence),
    **_method("Evidence.summaries", Case.evidence, lambda c: [c.seed % 3]),
    "matched_sites": _matched_sites,
    "level_profiles": _level_profiles,
    **_direct("Panel", _panel_arguments),
    **_method("Panel.whiten", _panel, lambda c: [c.normal(c.n, c.d)]),
    **_method("Panel.likelihoods", _panel, lambda c: (c.normal(c.n, c.size()), c.normal(c.n, c.d))),
    **_method("Panel.smooth", _panel, lambda c: (c.normal(c.n, c.d), c.normal(c.n) > 0)),
    "minimize": _minimize,
    **_direct("forest_sums", _forest_arguments),
    **_direct("TaskPreconditioner", lambda c: (c.problem(), 10.0)),
    "TaskPreconditioner.prepare": _prepare,
    **_method("TaskPreconditioner.solve", Case.preconditioner, lambda c: [c.point()]),
    **_direct("SparsePath", _sparse_path_arguments),
    "SparsePath.solve": _solve_sparse,
    "SparsePath.copy": lambda c: (core.SparsePath(*_sparse_path_arguments(c)).copy,),
    "SparsePath.curvatures": lambda c: (core.SparsePath(*_sparse_path_arguments(c)).copy().curvatures,),
    **_direct("solve_squared_trace_norm", lambda c: (c.problem(), c.point(), 0.5, 1e-3, STEPS)),
    **_direct("solve_low_rank", lambda c: (c.problem(), c.point(), c.size(), 0.1, 1e-3, STEPS)),
    **_direct("solve_fusion", lambda c: (c.problem(), c.point(), 0.5, 0.1, 1e-3, STEPS)),
    **_direct("express_nonnegatively", lambda c: ((W := c.W()).T @ W, c.positive(c.T), np.zeros((c.T, c.T)))),
    **_direct("weighted_roots", lambda c: (c.W().T, c.positive(c.size(), c.T), 0.1)),
    **_direct("project_on_transport", lambda c: (c.W(), c.normal(c.d))),
}
