"""What keeps an idle daemon small. `benchmarks idle` measures the result."""

from trt_agent.findings import Frozen

NOT_FOR_THE_DAEMON = {
    *("pydantic.v1.main", "typer", "rich", "httpx", "requests", "oras", "cryptography"),
    *("numpy", "onnx", "onnxruntime", "PIL"),
    *("trt_agent.cli", "trt_agent.diagnostics", "trt_agent.worker"),
}


def test_the_daemon_imports_no_library_that_only_commands_and_workers_need(daemon):
    daemon.start(PYTHONPROFILEIMPORTTIME="1")
    daemon.get("device")
    daemon.get("models")
    assert daemon.metric("info") == 1
    # Each interpreter prints this heading first. The command's own imports come before the last.
    lines = daemon.log.rpartition("| imported package")[2].splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "trt_agent.daemon.server" in imported
    assert imported & NOT_FOR_THE_DAEMON == set()


def test_a_type_is_compiled_on_first_use_and_shared_by_the_types_that_hold_it():
    class Part(Frozen):
        size: int

    class Whole(Frozen):
        parts: dict[str, tuple[Part, ...]] | None = None
        spare: "Whole | None" = None

    assert not Part.__pydantic_complete__
    whole = Whole.model_validate({"spare": {"parts": {"a": [{"size": "1"}]}}})
    assert whole.spare.parts == {"a": (Part(size=1),)}
    assert "PrebuiltValidator" in repr(Whole.__pydantic_validator__)
