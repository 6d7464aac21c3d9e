import contextlib
import dataclasses
import datetime
import decimal
import enum
import io
import json
import os
import re
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.metrics import mean_absolute_error

import groupmtl
from groupmtl import GroupTraceNormRegressor, IndependentRegressor
from groupmtl._storage.records import RECORDS
from groupmtl._storage.states import MODEL_STATE, SOLUTION_STATE
from groupmtl._storage.values import Decoder, Encoder
from groupmtl.metrics import task_scorer
from groupmtl.model_selection import TaskKFold, TaskTimeSeriesSplit

X = np.random.default_rng(0).standard_normal((12, 2))
Y, TASK = X.sum(axis=1), np.tile([0, 1], 6)


@pytest.fixture
def model():
    return GroupTraceNormRegressor(lam=0.1).fit(X, Y, task=TASK)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.groupmtl")
    return tmp_path / "model.groupmtl"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members.pop("model.json"))
    change(document, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"model.json": json.dumps(document), **members}.items():
            archive.writestr(name, content)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.recursive(
        LEAVES,
        lambda inner: (
            st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
        ),
        max_leaves=8,
    )
)
def test_plain_values_come_back_exactly(value):
    text = json.dumps(Encoder({}).encode(value), allow_nan=False)
    assert repr(Decoder({}, None).decode(json.loads(text))) == repr(value)


@pytest.mark.parametrize(
    "ids",
    [
        ["é\0\n", '{"type": "array"}'],
        [2**70, 2**70 + 1],
        [False, True],
        [1, "1"],
        [("a", 1), ("a", 2)],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        [decimal.Decimal("1.10"), decimal.Decimal(2)],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        list(pd.date_range("2020", periods=2, tz="UTC")),
        list(pd.period_range("2020", periods=2, freq="M")),
        list(pd.interval_range(0.5, periods=2)),
    ],
    ids=lambda ids: type(ids[0]).__name__,
)
def test_task_ids_of_any_ordinary_type(ids, path):
    model = IndependentRegressor(lam=0.1, unknown_task="error").fit(X, Y, task=ids * 6)
    model.save(path)
    loaded = groupmtl.load(path)
    assert_array_equal(loaded.tasks_, model.tasks_, strict=True)
    assert_array_equal(loaded.predict(X, task=ids * 6), model.predict(X, task=ids * 6))


@pytest.mark.parametrize(
    "params",
    [
        {"cv": TaskKFold(3, task_column="id", random_state=1)},
        {"cv": TaskTimeSeriesSplit(2, time_column=0, gap=1)},
        {"cv": model_selection.RepeatedKFold(n_splits=2, n_repeats=3)},
        {"cv": model_selection.ShuffleSplit(3, test_size=0.3)},
        {"cv": model_selection.LeaveOneOut()},
        {"cv": model_selection.PredefinedSplit([0, 1])},
        {"cv": [(np.arange(3), np.arange(3, 6))]},
        {"scoring": task_scorer("r2", task_column=0)},
        {"known_groups": {0: "a", 1: "b"}, "lam": np.array([0.1, 1.0])},
    ],
    ids=lambda params: type(next(iter(params.values()))).__name__,
)
@pytest.mark.filterwarnings("error")
def test_parameters_are_kept(params, model, path):
    model.set_params(**params).save(path)
    assert repr(groupmtl.load(path).get_params()) == repr(model.get_params())


def test_a_random_state_carries_on(model, path):
    model.set_params(random_state=np.random.RandomState(3)).save(path)
    assert groupmtl.load(path).random_state.random_sample() == model.random_state.random_sample()


@pytest.mark.parametrize(
    "scoring", [lambda *_: 0, task_scorer(mean_absolute_error)], ids=["function", "scorer"]
)
def test_code_is_left_out_with_a_warning(scoring, model, path):
    with pytest.warns(UserWarning, match="scoring is not saved"):
        model.set_params(scoring=scoring).save(path)
    assert groupmtl.load(path).scoring is None
    assert_array_equal(groupmtl.load(path).coef_, model.coef_)


def test_the_file_is_json_and_arrays_without_private_names(path):
    with zipfile.ZipFile(path) as archive:
        assert b"groupmtl." not in archive.read("model.json")
        for name in set(archive.namelist()) - {"model.json"}:
            assert not np.load(archive.open(name), allow_pickle=False).dtype.hasobject


def test_a_failed_save_leaves_the_old_file(model, path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"task ids.*Colour"):
        model.fit(X, Y, task=list(enum.Enum("Colour", "red blue")) * 6).save(path)

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.fit(X, -Y, task=TASK).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="links and modes are POSIX's")
def test_saving_again_keeps_a_link_and_the_permissions(model, path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    model.set_params(lam=7).save(link)
    assert (groupmtl.load(path).lam, path.stat().st_mode & 0o777) == (7, 0o600)


def test_damage_is_reported_or_harmless(model, path):
    content = path.read_bytes()
    for at in range(0, len(content), 37):
        path.write_bytes(content[:at])
        with pytest.raises(ValueError, match="truncated"):
            groupmtl.load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :])
        try:
            outcome = groupmtl.load(path).summary()
        except ValueError as error:
            outcome = str(error)
        assert outcome == model.summary() or "corrupt" in outcome


def pickled_array(_, members):
    np.save(buffer := io.BytesIO(), np.array([{}]), allow_pickle=True)
    members["arrays/0.npy"] = buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, _: document.update(version=3), "newer release.*Upgrade"),
        (lambda document, _: document.update(estimator="FutureRegressor"), "newer release.*FutureRegressor"),
        (lambda document, _: document.update(format="other"), "not a saved groupmtl model"),
        (lambda document, _: document["fitted"].update(name="unlisted"), "not a saved groupmtl model"),
        (
            lambda document, _: document["fitted"]["fields"]["schema"]["fields"].update(n_features_in=9),
            "match",
        ),
        (lambda document, _: document["fitted"]["fields"].update(novelty=1), "newer release.*novelty"),
        (lambda document, _: document.update(estimator="GroupTraceNormClassifier"), "corrupt"),
        (pickled_array, "allow_pickle"),
    ],
)
def test_a_newer_or_foreign_file_is_refused(change, message, path):
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        groupmtl.load(path)


def test_other_files(model, tmp_path):
    np.savez(tmp_path / "arrays.npz", X)
    with pytest.raises(ValueError, match="not a saved groupmtl model"):
        groupmtl.load(tmp_path / "arrays.npz")
    with pytest.raises(FileNotFoundError):
        groupmtl.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        model.save(tmp_path / "absent" / "model")


def test_a_failed_save_names_the_path_and_spares_a_read_only_file(model, path):
    before = path.read_bytes()
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only") as refused:
        model.set_params(lam=7).save(path)
    assert (refused.value.filename, path.read_bytes()) == (str(path), before)
    for target in (path.parent, path.parent / ("long" * 100), path / "inside"):
        with pytest.raises(OSError, match="Cannot save") as refused:
            model.save(target)
        assert refused.value.filename == str(target)
        assert ".tmp" not in str(refused.value)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["automtl-wide", "hierarchical-groups-noise", "htemtl-two-layers", "whom"])
def test_an_array_that_has_lost_a_row_is_refused(name, version, path):
    """Any but the history of the objective, whose length nothing else fixes."""
    released = Path(__file__).parent / "saved" / "0.1.0" / f"{name}.groupmtl"
    path.write_bytes(released.read_bytes())
    if version == 2:
        groupmtl.load(released).save(path)
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        text = archive.read("model.json").decode()
        arrays = {each: np.load(archive.open(each)) for each in archive.namelist() if each.endswith(".npy")}
    free = re.findall(r'"history": {"type": "array", "index": (\d+)', text)
    accepted = []
    for member, array in arrays.items():
        if array.ndim == 0 or Path(member).stem in free:
            continue
        np.save(buffer := io.BytesIO(), array[:-1])
        path.write_bytes(content)
        cut = {member: buffer.getvalue()}
        rewrite(path, lambda _, members, cut=cut: members.update(cut))
        with contextlib.suppress(ValueError):
            accepted.append((member, array.shape, groupmtl.load(path)))
    assert not accepted


def test_records_hold_every_field_and_are_documented():
    page = (Path(__file__).parents[2] / "docs" / "saved-models.md").read_text()
    documented = set(re.findall(r"`([\w.]+)`", page))
    for name, record in RECORDS.items():
        held = {record.attributes.get(field, field) for field in record.fields}
        assert held == {field.name for field in dataclasses.fields(record.cls) if field.init}, name
        assert {name, *record.fields} <= documented
    for pattern in SOLUTION_STATE | MODEL_STATE:
        assert any(re.fullmatch(pattern, key) for key in documented), pattern
