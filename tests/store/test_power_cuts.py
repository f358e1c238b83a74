import itertools
from contextlib import closing, suppress

import pytest

from tests.store.disk import Disk, filling_up, restore
from tests.store.stock import age_blobs, deploy, plan, pointers, switch
from trt_agent.store.store import Store

BEFORE = (3, 2)
OPERATIONS = {
    "deploy": (lambda store: deploy(store, 5), (5, 3)),
    "promote": (lambda store: switch(store, 4), (4, 3)),
    "rollback": (lambda store: switch(store, 2), (2, 3)),
    "collection": (lambda store: store.collect(quota=0), BEFORE),
}


def stocked(root):
    store = Store(root)
    for number in (1, 2, 3, 4):
        deploy(store, number, promote=number < 4)
    age_blobs(store)
    return store


@pytest.fixture(autouse=True)
def _no_waiting_for_the_real_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def active_file(root):
    assert {path.name for path in (root / "active").iterdir()} <= {"net.plan", "net.json"}
    return (root / "active/net.plan").read_bytes()


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_power_cut_at_any_operation_leaves_the_old_engine_or_the_new(tmp_path, name):
    operation, after = OPERATIONS[name]
    with closing(stocked(tmp_path / "state")) as store:
        disk = Disk(tmp_path / "state")
        with disk.recording():
            operation(store)
    seen = set()
    for number, image in enumerate(disk.images):
        root = restore(image, tmp_path / str(number))
        # The application may start before the daemon does.
        assert active_file(root) in (plan(BEFORE[0]), plan(after[0]))
        with closing(Store(root)) as store:
            seen.add(pointers(store))
        assert [*root.glob("damaged/*"), *root.glob("scratch/*"), *root.rglob("*.partial")] == []
    assert seen == {BEFORE, after}
    print(f"{name}: {len(disk.images)} different trees")

    done = restore(disk.final, tmp_path / "final")
    assert active_file(done) == plan(after[0])
    with closing(Store(done)) as store:
        assert pointers(store) == after


def test_a_power_cut_in_the_first_start_and_deploy_leaves_a_store_that_works(tmp_path):
    (tmp_path / "state").mkdir()
    disk = Disk(tmp_path / "state")
    with disk.recording(), closing(Store(tmp_path / "state")) as store:
        deploy(store, 1)
    for number, image in enumerate(disk.images):
        root = restore(image, tmp_path / str(number))
        assert {path.read_bytes() for path in root.glob("active/*.plan")} <= {plan(1)}
        with closing(Store(root)) as store:
            deploy(store, 2)
            assert pointers(store) in ((2, 1), (2, None))


def test_the_simulation_catches_a_missing_sync(tmp_path, monkeypatch):
    with closing(stocked(tmp_path / "state")) as store:
        monkeypatch.setattr("trt_agent.store.atomic.sync", lambda path: None)
        disk = Disk(tmp_path / "state")
        with disk.recording():
            deploy(store, 5)
    assert b"" in {image["active"]["net.plan"][1] for image in disk.images}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_disk_that_fills_at_any_operation_loses_nothing(tmp_path, name):
    operation, after = OPERATIONS[name]
    for space in itertools.count():
        root = tmp_path / str(space)
        with closing(stocked(root)) as store, filling_up(space) as refused, suppress(OSError):
            operation(store)
        assert active_file(root) in (plan(BEFORE[0]), plan(after[0]))
        with closing(Store(root)) as store:
            assert pointers(store) in ((BEFORE, after) if refused else (after,))
        if not refused:
            break
    assert space > 0


def test_it_opens_on_a_full_disk(tmp_path):
    stocked(tmp_path).close()
    with filling_up(0), closing(Store(tmp_path)) as store:
        assert pointers(store) == BEFORE
