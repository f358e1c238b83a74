"""Puts things in a store as the daemon does. To the store, an engine is any bytes."""

import hashlib
import json
import os

from trt_agent.identity import Revision
from trt_agent.report import Platform, Report
from trt_agent.spec.model import ModelSpec
from trt_agent.store.records import EngineRecord, Origin, Upload
from trt_agent.store.state import State, Status


def digest(data):
    return hashlib.sha256(data).hexdigest()


def plan(number):
    return b"plan %d " % number * 100


def engine_id(number):
    return f"{number}-abcdef"


def put_blob(store, data):
    with store.blobs.receive(digest(data)) as incoming:
        incoming.write(data)
        incoming.finish()
    return digest(data)


def deploy(store, number, promote=True):
    model, onnx = store.model("net"), put_blob(store, b"onnx %d" % number)
    model.set_upload(Upload(onnx=onnx))
    with store.layout.scratch_folder() as job:
        (job / "engine").write_bytes(plan(number))
        (job / "references").mkdir()
        (job / "references/opt").write_bytes(b"reference %d" % number)
        engine = EngineRecord(
            id=engine_id(number),
            sha256=digest(plan(number)),
            bytes=len(plan(number)),
            created_at=0,
            platform=Platform(backend="tensorrt", version="10.3.0.30"),
            origin=Origin(spec=ModelSpec(), onnx=onnx),
            references=store.blobs.move_in(job / "references"),
            report=Report(status="verified"),
            revision=Revision(build=onnx, gate="", job=""),
        )
        model.add(engine, job / "engine")
    if promote:
        switch(store, number)


def switch(store, number):
    model = store.model("net")
    status = Status(active=engine_id(number), previous=model.state.status.active)
    model.save(State(status=status))
    model.publish(checked=True)


def age_blobs(store):
    for blob in store.layout.blobs.iterdir():
        os.utime(blob, (1, 1))


def pointers(store):
    """The active and previous engines' numbers, after checking all that they need."""
    model = store.model("net")
    for engine in filter(None, (model.active, model.previous)):
        assert digest(model.path(engine.id).read_bytes()) == engine.sha256
        assert store.blobs.intact(engine.blobs)
    assert store.blobs.intact(model.upload.blobs)
    assert digest(model.active_path.read_bytes()) == model.active.sha256
    manifest = json.loads(model.manifest_path.read_bytes())
    assert (manifest["id"], manifest["sha256"]) == (model.active.id, model.active.sha256)
    return tuple(
        engine and int(engine.id.split("-")[0]) for engine in (model.active, model.previous)
    )
