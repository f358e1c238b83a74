"""`inspect`: describes an ONNX model, an engine or a package. Only an engine needs a GPU."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from trt_agent.cli.inspect_package import inspect_package, print_package
from trt_agent.cli.keys import TrustedKeys
from trt_agent.cli.output import JsonFlag, print_findings, print_json, reporting_failures, stdout
from trt_agent.cli.summary import interface_facts, print_facts
from trt_agent.cli.workplace import open_job
from trt_agent.findings import Failure, Finding, Frozen, error, exit_code, ordered
from trt_agent.pipeline import Job, identify, inspection
from trt_agent.protocol.model import ModelInfo
from trt_agent.release.archive import is_package
from trt_agent.report import Interface, Platform, Rewrite, Tensor
from trt_agent.spec.shapes import Profile
from trt_agent.spec.sizes import format_size

_JETPACKS = {"6.0": "8.6.2", "6.1": "10.3", "6.2": "10.3", "7.0": "10.13", "7.1": "10.13"}
_JETPACKS["7.2"] = "10.16"
_USUAL_TARGET = "jetpack-6.2"
_TARGET = re.compile(
    r"(jetpack|jp|tensorrt-rtx|rtx|tensorrt|trt)?[-_ ]?((\d{1,2}\.\d{1,2})[.\d]*)?"
)
_CPU_ENGINE_STAMP = "trt_agent.interface"
_MORE_FLAGS = """Add --sample FOLDER to test with real inputs, and --fp16 for a faster engine.
On a machine with no GPU, add --backend onnxruntime."""


class Inspection(Frozen):
    file: str
    kind: Literal["onnx", "engine"]
    bytes: int
    """The size of the file, with its external weights."""
    platform: Platform
    """What a model was checked against, or what an engine was built for."""
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    profiles: tuple[Profile, ...] = ()
    opset: int | None = None
    quantization: str | None = None
    rewrites: tuple[Rewrite, ...] = ()
    findings: tuple[Finding, ...] = ()
    command: tuple[str, ...] | None = None


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", show_default=False)],
    target: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar=_USUAL_TARGET,
            help=f"A JetPack or a TensorRT. Default: this machine's, or {_USUAL_TARGET}.",
        ),
    ] = None,
    trusted_keys: TrustedKeys = None,
    as_json: JsonFlag = False,
) -> None:
    """Describe an ONNX model, an engine or a package, and print a command that builds a model."""
    with reporting_failures(as_json):
        if trusted_keys or is_package(file):
            package = inspect_package(file, trusted_keys or [])
            return (
                print_json(package.model_dump(mode="json")) if as_json else print_package(package)
            )
        platform = None if target is None else parse_target(target)
        with open_job(None, "auto", verbose=False) as job:
            result = _inspect(file, platform, job)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print(result)
    raise typer.Exit(exit_code(result.findings))


def parse_target(text: str) -> Platform:
    """Read `jetpack-6.2`, `tensorrt-10.3` or `tensorrt-rtx`."""
    match = _TARGET.fullmatch(text.strip().lower())
    name, version, release = match.groups("") if match else ("", "", "")
    if name.endswith("rtx"):
        return Platform(backend="tensorrt-rtx", version=version or "1.4")
    if name in ("tensorrt", "trt") and release and [*map(int, release.split("."))] >= [8, 6]:
        return Platform(backend="tensorrt", version=version)
    if name in ("jetpack", "jp", "") and release in _JETPACKS:
        return Platform(backend="tensorrt", version=_JETPACKS[release])
    jetpacks = ", ".join(f"jetpack-{release}" for release in _JETPACKS)
    fix = f"Give one of {jetpacks}, a TensorRT from tensorrt-8.6 on, or tensorrt-rtx."
    raise Failure(error("bad-spec", f"--for {text} is not a release that trt-agent supports.", fix))


def _inspect(file: Path, target: Platform | None, job: Job) -> Inspection:
    built_by = None
    with suppress(OSError):  # reading it as a model explains what is wrong with the file
        built_by = inspection.read_plan_header(file) if file.is_file() else None
    if built_by:
        return _engine(file, built_by, inspection.load_interface(file, built_by.backend, job))
    target = target or _local_tensorrt(job) or parse_target(_USUAL_TARGET)
    found = inspection.inspect_model(file.absolute(), target, job)
    model = found.model
    if stamp := model.metadata.get(_CPU_ENGINE_STAMP):
        with suppress(ValueError):
            on_cpu = Platform(backend="onnxruntime", version="")
            return _engine(file, on_cpu, Interface.model_validate_json(stamp))
    files = [file, *(file.parent / name for name in model.weight_files)]
    return Inspection(
        file=str(file),
        kind="onnx",
        bytes=sum(each.stat().st_size for each in files),
        platform=target,
        inputs=_plain(model.inputs),
        outputs=_plain(model.outputs),
        opset=model.opset,
        quantization=_quantization(model),
        rewrites=found.rewrites,
        findings=ordered(found.findings),
        command=tuple(_build_command(file, found)),
    )


def _local_tensorrt(job: Job) -> Platform | None:
    try:
        return identify(job)
    except Failure:
        return None


def _engine(file: Path, platform: Platform, loaded: Interface | Finding) -> Inspection:
    known = dict(loaded) if isinstance(loaded, Interface) else {"findings": (loaded,)}
    size = file.stat().st_size
    return Inspection(file=str(file), kind="engine", bytes=size, platform=platform, **known)


def _plain(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(Tensor.model_validate(dict(tensor)) for tensor in tensors)


def _quantization(model: ModelInfo) -> str | None:
    for form, signs in (
        ("dynamic", ("DynamicQuantize",)),
        ("integer operators", ("QLinear", "QGemm", "MatMulInteger", "ConvInteger")),
        ("Q/DQ", ("QuantizeLinear",)),
        ("weights only", ("DequantizeLinear", "MatMulNBits")),
    ):
        if any(operator.startswith(signs) for operator in model.operators):
            return form
    return None


def _build_command(file: Path, found: inspection.ModelInspection) -> Iterator[str]:
    engine = Path(f"{file.name if file.suffix == '.plan' else file.stem}.plan")
    model, output = (
        f"./{path}" if str(path).startswith("-") else str(path) for path in (file, engine)
    )
    yield from ("trt-agent", "build", model, "-o", output)
    for name, allowed in found.shapes.items():
        yield from ("--shape", f"{name}={allowed}")
    for name, value in found.values.items():
        yield from ("--value", f"{name}={value:g}")


def _print(result: Inspection) -> None:
    print_facts(_facts(result))
    print_findings(result.findings)
    if result.command:
        stdout.print(f"\nTo build it:\n  {shlex.join(result.command)}", soft_wrap=True)
        stdout.print(_MORE_FLAGS)


def _facts(result: Inspection) -> Iterator[tuple[str, str]]:
    is_model = result.kind == "onnx"
    yield "model" if is_model else "engine", f"{result.file} ({format_size(result.bytes)})"
    yield (
        "checked for" if is_model else "built by",
        f"{result.platform.backend} {result.platform.version}".strip(),
    )
    if is_model:
        yield "opset", str(result.opset)
        yield "quantisation", result.quantization or "none"
        yield "rewrites", ", ".join(result.rewrites) or "none needed"
    yield from interface_facts(result.inputs, result.outputs, result.profiles)
