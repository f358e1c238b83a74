import errno
import json
import os
import shutil
import stat
from contextlib import closing, nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.store.stock import age_blobs, deploy, digest, engine_id, pointers, put_blob
from trt_agent.findings import Failure
from trt_agent.spec.validation import validate
from trt_agent.store import build_history
from trt_agent.store.layout import FORMAT
from trt_agent.store.records import BuildRecord, Upload
from trt_agent.store.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


@pytest.fixture
def root(tmp_path):
    """Closed, with engine 2 active and 1 before it."""
    with closing(Store(tmp_path)) as store:
        deploy(store, 1)
        deploy(store, 2)
    return tmp_path


def tree(root):
    return {
        path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in (root, *root.rglob("*"))
    }


def test_a_second_daemon_is_refused(store, tmp_path):
    with pytest.raises(Failure, match="in use by another daemon"):
        Store(tmp_path)


def test_a_newer_format_is_refused_untouched(root):
    (root / "format").write_text(f"{FORMAT + 1}\n")
    (root / "scratch/something-new").write_text("")
    before = tree(root)
    with pytest.raises(Failure, match=f"has format {FORMAT + 1}"):
        Store(root)
    assert tree(root) == before


def test_someone_elses_folder_is_refused_untouched(tmp_path):
    (tmp_path / "builds").mkdir()
    (tmp_path / "builds/mine.txt").write_text("")
    before = tree(tmp_path)
    with pytest.raises(Failure, match="someone else's builds/"):
        Store(tmp_path)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("name", ["format", "models/net/state.json", "models/net/upload.json"])
@pytest.mark.parametrize("junk", [b"", b"\0\xff\0", b'{"active": "../x"}'])
def test_damaged_state_is_moved_aside_and_worked_out_again(root, name, junk):
    (root / name).write_bytes(junk)
    with closing(Store(root)) as store:
        assert pointers(store) == (2, 1)
        assert store.model("net").upload.onnx == digest(b"onnx 2")
    assert [path.read_bytes() for path in root.glob("damaged/*")] == [junk]


def test_an_engine_whose_record_is_damaged_is_forgotten_and_its_file_stays_in_use(root):
    before = (root / "active/net.plan").read_bytes()
    for record in (root / "models/net" / engine_id(2)).glob("engine*.json"):
        record.write_text("{")
    with closing(Store(root)) as store:
        model = store.model("net")
        assert (model.active, model.previous.id) == (None, engine_id(1))
        assert model.state.hold.cause == "lost-record"
    assert (root / "active/net.plan").read_bytes() == before


def test_others_can_read_the_engine_and_nothing_else_whatever_the_umask(tmp_path):
    umask = os.umask(0o077)
    try:
        with closing(Store(tmp_path / "state")) as store:
            deploy(store, 1)
    finally:
        os.umask(umask)
    paths = (tmp_path / "state", *tmp_path.glob("state/*"), *tmp_path.glob("state/active/*"))
    readable = {path.name for path in paths if path.stat().st_mode & stat.S_IROTH}
    assert readable == {"state", "format", "active", "net.plan", "net.json"}


def test_collection_keeps_a_few_spares_and_then_only_what_is_needed(store):
    for number in range(1, 9):
        deploy(store, number)
    age_blobs(store)
    on_its_way = put_blob(store, b"uploaded a moment ago")
    model = store.model("net")
    store.collect(quota=1 << 30)
    assert sorted(model.engines) == [engine_id(number) for number in range(4, 9)]
    store.collect(quota=0)
    assert sorted(model.engines) == [engine_id(7), engine_id(8)]
    kept = {path.name for path in store.layout.blobs.iterdir()}
    assert kept == model.active.blobs | model.previous.blobs | {on_its_way}
    assert pointers(store) == (8, 7)


def test_an_upload_that_cannot_fit_removes_nothing_and_one_that_can_only_enough(store, monkeypatch):
    for number in range(1, 6):
        deploy(store, number)
    usage = shutil.disk_usage(store.layout.root)._replace(free=64 << 20)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    with pytest.raises(Failure, match="won't fit"):
        store.make_room(1 << 20)
    assert len(store.model("net").engines) == 5
    store.make_room(10)
    assert sorted(store.model("net").engines) == [engine_id(number) for number in range(2, 6)]


@pytest.mark.parametrize("damage", ["removed", "replaced"])
def test_a_whole_active_file_repairs_the_stores_copy(root, damage):
    stored = root / "models/net" / engine_id(2) / "engine.plan"
    stored.unlink()
    if damage == "replaced":
        stored.write_text("something else")
    with closing(Store(root)) as store:
        assert pointers(store) == (2, 1)


def test_a_blob_with_the_wrong_hash_leaves_nothing(store):
    with store.blobs.receive(digest(b"whole")) as incoming:
        incoming.write(b"who")
        with pytest.raises(Failure, match="has the hash"):
            incoming.finish()
    assert [*store.layout.blobs.iterdir(), *store.layout.scratch.iterdir()] == []


def test_a_rotten_blob_makes_way_for_a_new_upload(store):
    blob = put_blob(store, b"whole")
    store.blobs.path(blob).write_bytes(b"wh0le")
    assert not store.blobs.intact([blob])
    assert not store.blobs.claim(blob)


@given(st.text("./a\\\0~", max_size=8))
def test_no_uploaded_path_leaves_the_models_folder(path):
    try:
        (name,) = validate(Upload, {"onnx": "0" * 64, "weights": {path: "0" * 64}}).weights
    except Failure:
        return
    assert os.path.normpath(f"/model/{name}") == f"/model/{name}"


def test_history_forgets_the_oldest_and_never_reuses_an_id(tmp_path, monkeypatch):
    monkeypatch.setattr(build_history, "MAX_BUILDS", 3)
    with closing(Store(tmp_path)) as store:
        for state in ("queued", *["succeeded"] * 11):
            build = BuildRecord(id=store.history.new_id(), model="net", state=state, created_at=0)
            store.history.save(build)
        store.history.trim()
    with closing(Store(tmp_path)) as store:
        ids = [*store.history.builds, store.history.new_id()]
    assert [identifier.split("-")[0] for identifier in ids] == ["1", "11", "12", "13"]


@pytest.mark.parametrize(("number", "damaged"), [(errno.EMFILE, False), (errno.EIO, True)])
def test_only_a_disk_error_makes_an_unreadable_file_damaged(store, monkeypatch, number, damaged):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    deploy(store, 1)
    blob, record = store.model("net").upload.onnx, store.layout.models / "net/upload.json"
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.open", refuse)
        for read in (lambda: store.blobs.intact([blob]), lambda: store.layout.read(Upload, record)):
            with nullcontext() if damaged else pytest.raises(OSError, match="Too many"):
                assert not read()
    assert [store.blobs.path(blob).exists(), record.exists()] == [not damaged] * 2


def test_a_record_names_no_setting_that_was_left_alone(store):
    deploy(store, 1)
    record = store.model("net").path(engine_id(1)).with_name("engine.json")
    assert json.loads(record.read_text())["origin"]["spec"] == {}


def test_an_engine_that_was_removed_is_not_brought_back(store):
    deploy(store, 1, promote=False)
    model = store.model("net")
    engine = model.engines[engine_id(1)]
    model.remove(engine.id)
    model.amend(engine)
    assert model.engines == {}
