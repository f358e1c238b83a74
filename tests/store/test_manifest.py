import errno
import json
import stat
from contextlib import closing
from unittest import mock

import pytest

from tests.store.stock import deploy, digest, engine_id, plan, pointers, switch
from trt_agent.report import Interface, Memory, Tensor
from trt_agent.spec.model import ModelSpec
from trt_agent.store.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        deploy(store, 1)
        deploy(store, 2)
        yield store


def manifest(store):
    return json.loads(store.model("net").manifest_path.read_bytes())


def no_free_block():
    return mock.patch("trt_agent.store.manifest.write_file", side_effect=OSError(errno.ENOSPC, ""))


def test_it_describes_the_plan_and_tells_the_loader_what_to_set(store):
    model, tensor = store.model("net"), Tensor(name="x", dtype="float32", dims=("batch", 3))
    interface = Interface(inputs=(tensor,), outputs=())
    report = {"interface": interface, "memory": Memory(resident_weights_bytes=0)}
    spec = ModelSpec(dla_core=1, plugins=["/opt/nms.so"])
    changes = {
        "report": model.active.report.model_copy(update=report),
        "origin": model.active.origin.model_copy(update={"spec": spec}),
    }
    model.amend(model.active.model_copy(update=changes))
    model.publish_manifest()
    found = manifest(store)
    assert (found["id"], found["sha256"]) == (engine_id(2), digest(plan(2)))
    assert found["platform"]["version"] == "10.3.0.30"
    assert found["interface"]["inputs"][0]["dims"] == ["batch", 3]
    assert found["loader"] == {
        "plugins": ["/opt/nms.so"],
        "dla_core": 1,
        "weight_streaming_budget_v2": 0,
    }
    assert stat.S_IMODE(model.manifest_path.stat().st_mode) == 0o644


@pytest.mark.parametrize("junk", [b"", b"{}", b"\xff"])
def test_one_that_was_written_to_is_repaired(store, junk):
    before = manifest(store)
    store.model("net").manifest_path.write_bytes(junk)
    store.model("net").publish_manifest()
    assert manifest(store) == before


def test_a_store_without_manifests_gets_them_and_can_then_roll_back_on_a_full_disk(tmp_path):
    with closing(Store(tmp_path)) as store:
        deploy(store, 1)
        deploy(store, 2)
    for path in (*tmp_path.rglob("manifest.json"), tmp_path / "active/net.json"):
        path.unlink()
    with closing(Store(tmp_path)) as store, no_free_block():
        assert pointers(store) == (2, 1)
        switch(store, 1)
        assert pointers(store) == (1, 2)


def test_one_that_cannot_be_written_neither_blocks_a_rollback_nor_lies(store):
    model = store.model("net")
    model.path(engine_id(1)).with_name("manifest.json").unlink()
    with no_free_block():
        switch(store, 1)
    assert model.active_path.read_bytes() == plan(1)
    assert not model.manifest_path.exists()
    model.publish_manifest()
    assert pointers(store) == (1, 2)


def test_it_goes_with_its_model(store):
    store.model("net").delete()
    assert list(store.layout.active.iterdir()) == []
