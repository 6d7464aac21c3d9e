"""Properties of every entry point of the core. CI runs this folder under the sanitizers too, where a stray
read or a failed assertion of Eigen's ends the process."""

import copy
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from core.calls import CALLS
from core.cases import Case, cases
from groupmtl._support.native import core
from groupmtl._support.threads import kernel_threads

THREAD_CONTROLS = {"set_cancellation_check", "thread_limit", "set_thread_limit", "release_threads"}
INSTRUCTION_CONTROLS = {"instruction_sets", "use_instruction_set"}
NEED_FEATURES = {"weighted_roots", "project_on_transport"}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of NumPy, on spoilt values
every_call = pytest.mark.parametrize("name", CALLS)


def a_third_as_many(test):
    return settings(max_examples=settings().max_examples // 3)(test)


def leaves(value, path=()):
    """Each array and number in nested lists, tuples and dicts, with the way to it."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for at, each in enumerate(value) for leaf in leaves(each, (*path, at))]
    return [(path, value)] if isinstance(value, np.ndarray | int | float) else []


def replaced(value, path, new):
    if not path:
        return new
    items = list(value)
    items[path[0]] = replaced(value[path[0]], path[1:], new)
    return items


def spoilt(value):
    """The ways to get one argument wrong."""
    if not isinstance(value, np.ndarray):
        return [-1, 0, value + 1] if isinstance(value, int) else [-1.0, 0.0, np.nan, np.inf]
    wrong = [value[..., None], value.ravel()]
    for axis in range(value.ndim):
        wrong += [np.delete(value, np.s_[-1:], axis), np.delete(value, np.s_[:], axis)]
        wrong += [np.concatenate([value, value], axis)]
    for entry in (np.nan, np.inf, -1e300) if value.dtype.kind == "f" else (-1, 2**30):
        wrong.append(value.copy())
        wrong[-1].flat[-1:] = np.array(entry).astype(value.dtype)
    return wrong


def use(result):
    """An object that was accepted must be safe to use."""
    if isinstance(result, core.Term):
        return result.moments()
    return result.objective() if isinstance(result, core.Alternation) else result


def test_every_entry_point_is_driven():
    def public(owner):
        return {name for name in vars(owner) if not name.startswith("_")}

    classes = [name for name in public(core) if isinstance(getattr(core, name), type)]
    methods = {f"{name}.{method}" for name in classes for method in public(getattr(core, name))}
    assert (public(core) | methods) - THREAD_CONTROLS - INSTRUCTION_CONTROLS - {
        "Term",
        "Family",
        "LevelPrior",
    } == set(CALLS), "Update tests/core/calls.py."


@every_call
@a_third_as_many
@given(cases)
def test_a_valid_call_is_finite_and_leaves_its_arguments(name, case):
    function, *arguments = CALLS[name](case)
    before = copy.deepcopy(leaves(arguments))
    for _, value in leaves(use(function(*arguments))):
        assert np.isfinite(value).all()
    for (_, now), (_, then) in zip(leaves(arguments), before, strict=True):
        assert_array_equal(now, then)


@every_call
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_each_wrong_argument_raises_or_returns(name, layout):
    """Whichever it does, the interpreter survives, and the next valid call gives what it gave before."""

    def fresh():
        return CALLS[name](
            Case([2, 0, 3], 2, layout, "poisson" if layout == "sparse" else "gaussian", True, 1)
        )

    function, *arguments = fresh()
    expected = leaves(use(function(*arguments)))
    for path, value in leaves(arguments):
        for wrong in spoilt(value):
            with suppress(ValueError, TypeError):
                use(function(*replaced(arguments, path, wrong)))
    function, *arguments = fresh()
    for (_, now), (_, then) in zip(leaves(use(function(*arguments))), expected, strict=True):
        assert_allclose(now, then, atol=1e-9)


@every_call
@a_third_as_many
@given(cases, cases, st.integers(0, 20))
def test_an_argument_from_another_problem_raises_or_returns(name, case, other, position):
    (function, *arguments), (_, *others) = CALLS[name](case), CALLS[name](other)
    if arguments:
        position %= len(arguments)
        with suppress(ValueError, TypeError):
            use(function(*replaced(arguments, [position], others[position])))


@given(cases)
def test_every_layout_gives_the_losses_of_dense_algebra(case):
    coef = case.point()[:-1]
    margins = (case.X[case.order] * coef[case.task, :-1]).sum(axis=1) + coef[case.task, -1]
    losses = case.family.losses(margins + (0 if case.offsets is None else case.offsets), case.y)
    expected = np.bincount(case.task, losses * (case.weights if case.weighted else 1), case.T)
    assert_allclose(case.term().losses(coef), expected, rtol=1e-9, atol=1e-9)


@given(cases)
def test_the_gradient_and_hessian_match_finite_differences(case):
    problem, point, along, step = case.problem(), 0.1 * case.point(), case.point(), 1e-6
    ahead, behind = problem.evaluate(point + step * along), problem.evaluate(point - step * along)
    slope = (problem.evaluate(point)[1] * along).sum()
    assert slope == pytest.approx((ahead[0] - behind[0]) / (2 * step), rel=1e-5, abs=1e-4)
    bent, exact = problem.hessian_product(point, along), (ahead[1] - behind[1]) / (2 * step)
    if case.family_name == "student":
        assert (along * bent).sum() >= max((along * exact).sum() - 1e-3, 0)
    else:
        assert_allclose(bent, exact, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in NEED_FEATURES])
@pytest.mark.parametrize("layout", ["dense", "sparse", "gram"])
def test_there_may_be_no_features(name, layout):
    function, *arguments = CALLS[name](Case([2, 0, 9], 0, layout, "logistic", True, 3))
    for _, value in leaves(use(function(*arguments))):
        assert np.isfinite(value).all()


@given(cases, st.sampled_from([np.float64, np.float32, np.int64, np.int32]))
def test_tables_are_read_in_any_type_and_stride(case, dtype):
    origin = case.normal(case.d + 3)
    codes = case.rng.integers(-1, 3, (len(case.X), 1))
    parts = [*((part.astype(dtype, copy=False), 0) for part, _ in case.parts()), (codes, 3)]
    rows = (np.column_stack([case.X.astype(dtype), codes == np.arange(3)]) - origin)[case.order]
    assert_allclose(core.gather_rows(parts, origin, case.order), rows)
    grams = core.reduce_to_grams(case.parts(), np.zeros(case.d), *case.observations())
    assert_allclose(grams, case.grams, atol=1e-10)


@given(st.lists(st.integers(0, 6), max_size=40))
def test_the_counting_sort_is_stable(keys):
    keys = np.array(keys, dtype=np.int64)
    order, starts = core.sort_by_key(keys, 7)
    assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert_array_equal(np.diff(starts), np.bincount(keys, minlength=7))


@pytest.mark.parametrize("layout", ["dense", "sparse", "gram"])
@pytest.mark.parametrize("name", ["reduce_to_grams", "Problem.task_hessians", "solve_self_expression"])
def test_two_threads_give_the_result_of_one(name, layout):
    results = []
    for threads in (1, 2):
        function, *arguments = CALLS[name](Case([0, 1, *[131] * 20], 33, layout, "logistic", True, 0))
        with kernel_threads(threads):
            results.append(leaves(function(*arguments)))
    for (_, one), (_, two) in zip(*results, strict=True):
        assert_array_equal(one, two)


@given(cases, st.sampled_from(["f8", "f4", "f2", ">f8", "i4"]))
def test_squares_are_summed_in_any_type_and_stride(case, dtype):
    X = (3 * case.normal(case.n + 2, 1 + 9 * case.d)).astype(dtype)
    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(dtype).reshape(X.shape)
    unaligned[:] = X
    repeated = np.broadcast_to(X[0], X.shape)
    for view in (X, X.T, X[::-2], X[:, 1:], X[:, ::2].T, X[:, :1], X[:, 0], X[0], X[:0], unaligned, repeated):
        assert core.sum_of_squares(view) == pytest.approx(np.square(view, dtype=float).sum(), rel=1e-3)


@given(st.lists(st.integers(0, 100), min_size=1), st.sampled_from(["i8", "i1", "u8", "f4", ">f8", "?"]))
def test_whole_numbers_are_coded_as_by_a_sort(values, dtype):
    column = np.array(values).astype(dtype)
    distinct, codes = core.code_whole_numbers(column)
    assert_array_equal(distinct, np.unique(column))
    assert_array_equal(distinct[codes], column)


@pytest.mark.parametrize(
    "values", [[0.5], [np.nan], [np.inf], [0, 10**6], [2**53 + 1], [2**63 + 1], [-(2**63), 2**63 - 1], []]
)
def test_other_numbers_are_left_to_the_sort(values):
    assert core.code_whole_numbers(np.array(values)) is None
