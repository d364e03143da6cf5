"""A cluster gives the results of one machine."""

import os
import pickle
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet
import pytest
from scipy import sparse

import irtlang
from irtlang.backends.distributed import deal
from irtlang.cluster.workers import side_by_side
from irtlang.graph.sample import Sample
from tests.cluster.local import every_worker_working, tasks_done
from tests.support import assert_same_fit, dense_posterior, two_groups

pytestmark = pytest.mark.slow

RASCH = "items q1 to q10;"
ANCHORS = "".join(f"fix item[q{i + 1}] = {x};" for i, x in enumerate(np.arange(10) / 3 - 1.5))
SIDE_BY_SIDE = "2 finished on the cluster"


@pytest.fixture(scope="module")
def data():
    """Shuffled, so that dealing by booklet reorders the persons."""
    rng = np.random.default_rng(1)
    columns = {"w": rng.uniform(0.5, 2, 500), "x": rng.normal(size=500)}
    data = two_groups().assign(school=np.arange(500) % 20, **columns)
    return data.sample(frac=1, random_state=rng).reset_index(drop=True)


def assert_as_alone(fit, spec, data, backend):
    alone = irtlang.fit(spec, data, backend=backend)
    assert_same_fit(fit, alone, atol=1e-6)
    pd.testing.assert_frame_equal(fit.persons, alone.persons, atol=1e-5)
    pd.testing.assert_frame_equal(fit.items, alone.items, atol=1e-5)
    return alone


@pytest.mark.parametrize(
    ("statements", "backend"),
    [
        ("population g; weight w;", "numpy"),  # the sandwich, and a group on each worker
        ("population g; sample ! clusters=school;", "jax"),  # clusters on both
        ("regression x; estimate ! nodes=12;", "jax"),  # adaptive nodes
        ("regression x;", "jax"),  # the lattice
        ("classes 2; regression x; estimate ! starts=1;", "jax"),
    ],
)
def test_workers_share_the_passes(client, data, statements, backend):
    done = []

    def count(words):
        if words.startswith(("iteration 1,", "iteration 2,")):
            done.append(tasks_done(client))

    with irtlang.machines(client):
        fit = irtlang.fit(RASCH + statements, data, backend=backend, progress=count)
    assert all(done[1][worker] > done[0][worker] for worker in done[0])
    alone = assert_as_alone(fit, RASCH + statements, data, backend)
    if "classes" not in statements:  # a result outlasts the block
        pd.testing.assert_frame_equal(irtlang.q3(fit), irtlang.q3(alone), atol=1e-5)


@pytest.mark.parametrize(
    ("statements", "backend"),
    [
        (ANCHORS + "population g; regression x ! by=g;", "jax"),
        ("family 2pl; estimate ! starts=3;", "numpy"),
        ("classes 2; estimate ! starts=3;", "jax"),
    ],
    ids=["countries", "starts", "starts of classes"],
)
def test_workers_take_independent_fits(client, data, statements, backend):
    steps = []
    with every_worker_working(client), irtlang.machines(client):
        fit = irtlang.fit(RASCH + statements, data, backend=backend, progress=steps.append)
    assert SIDE_BY_SIDE in steps
    assert_as_alone(fit, RASCH + statements, data, backend)


@pytest.fixture
def sent(client, monkeypatch):
    """The bytes of the tasks that the client submits."""
    tasks, submit = [], client.submit

    def recorded(function, *inputs, **options):
        tasks.append(pickle.dumps(function))
        return submit(function, *inputs, **options)

    monkeypatch.setattr(client, "submit", recorded)
    return tasks


def test_workers_take_the_columns_of_a_dif_study_and_get_no_ids(client, data, sent):
    data = data.assign(id=[f"pupil{k}" for k in data.index], half=data["school"] % 2)
    data.loc[:30, "half"] = None  # this column's model is bound anew
    study, steps = partial(irtlang.dif, RASCH + "id id;", data, ["g", "half"]), []
    with irtlang.machines(client):
        shared = study(progress=steps.append)
    assert SIDE_BY_SIDE in steps and sent and not any(b"pupil" in task for task in sent)
    alone = study()
    pd.testing.assert_frame_equal(shared.items, alone.items, atol=1e-5)
    pd.testing.assert_frame_equal(shared.models, alone.models, atol=1e-5)


def test_workers_take_numbers_of_classes_and_their_bootstrap(client, data, sent):
    data = data.assign(id=[f"pupil{k}" for k in data.index])
    spec, steps = RASCH + "id id; classes 1 to 2 ! bootstrap=19; estimate ! starts=2;", []
    with irtlang.machines(client):
        shared = irtlang.fit(spec, data, progress=steps.append)
    assert steps.count(SIDE_BY_SIDE) == 1 and "2 classes, 19 finished on the cluster" in steps
    assert sent and not any(b"pupil" in task for task in sent)
    pd.testing.assert_frame_equal(shared.enumeration, irtlang.fit(spec, data).enumeration)


def test_workers_read_the_files_of_a_data_set(client, data, tmp_path, monkeypatch):
    spec = RASCH + "id id; population g; weight w;"
    data = data.sort_values("g").reset_index(names="id")
    data.to_parquet(tmp_path, partition_cols=["g"])
    with monkeypatch.context() as here, irtlang.machines(client):
        here.delattr(pyarrow.parquet.ParquetFile, "read")
        fit = irtlang.fit(spec, tmp_path, backend="numpy")
        assert len(fit.persons) == len(data)
    alone = assert_as_alone(fit, spec, data, "numpy")
    by_school = (irtlang.group_fit(x, by="school") for x in (fit, alone))  # read after the block
    pd.testing.assert_frame_equal(*by_school, atol=1e-5)


@pytest.mark.parametrize("statements", ["", "regression x;"], ids=["nodes", "lattice"])
def test_a_killed_worker_costs_no_result(client, data, statements):
    processes = [psutil.Process(pid) for pid in client.run(os.getpid).values()]

    def kill_one(words):
        if words.startswith("iteration 2") and len(processes) == 2:
            processes.pop().kill()

    with irtlang.machines(client, workers=2):
        undisturbed = irtlang.fit(RASCH + statements, data)
        fit = irtlang.fit(RASCH + statements, data, progress=kill_one)
    client.wait_for_workers(2)  # its nanny starts another
    assert len(processes) == 1
    assert fit.to_json() == undisturbed.to_json()


def test_the_deviance_is_that_of_a_dense_grid(client, data):
    with every_worker_working(client), irtlang.machines(client):
        fit = irtlang.fit(RASCH, data, backend="numpy")
    items = [fit.values[f"item[q{i}]"] for i in range(1, 11)]
    deviance = dense_posterior(data.iloc[:, :10], items, sd=fit.values["variance"] ** 0.5)[0]
    assert fit.deviance == pytest.approx(deviance, abs=0.005)


def test_a_task_that_loses_its_worker_runs_again_and_keeps_its_place(client, tmp_path):
    def square(k, report):
        if k == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return k * k

    with irtlang.machines(client):
        squares = list(side_by_side(square, range(20), lambda _: None))
    client.wait_for_workers(2)
    assert (tmp_path / "died").exists() and squares == [k * k for k in range(20)]


@pytest.mark.parametrize("lengths", [[5] * 12, [1, 1, 1, 900], [900, 1, 1, 1], [1, 900, 1, 1, 1]])
def test_everyone_is_dealt_once_and_no_share_is_empty(lengths):
    n = len(lengths)
    responses = sparse.csr_array((np.arange(900) < np.c_[lengths]).astype(np.int8))
    shares = deal(Sample(responses, 2, np.ones(n), np.zeros(n, int), 1, np.zeros((n, 0))), 4)
    assert sorted(np.concatenate(shares)) == list(range(n))
    assert min(map(len, shares)) == n // 4
