"""Reads trtexec's flags for precision: of the engine, of layers, and of inputs and outputs."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from trt_agent.findings import Finding, info, warning
from trt_agent.spec.model import PrecisionChoice
from trt_agent.spec.trtexec.flags import Flags, refusal

_REDUCED = ("--fp16", "--int8", "--best")
_CONSTRAINTS = ("none", "prefer", "obey")


def read_precision(flags: Flags) -> PrecisionChoice:
    if "--stronglyTyped" in flags:
        return "fp32"
    if "--best" in flags:
        return "int8" if "--loadEngine" in flags else "auto"
    if "--int8" in flags:
        return "int8"
    # A DLA has no FP32, so trtexec turns FP16 on for it.
    uses_dla = flags.value("--useDLACore") not in ("", "-1")
    return "fp16" if "--fp16" in flags or uses_dla else "fp32"


def may_do_without_int8(flags: Flags) -> bool:
    """Return True if the flags allow both INT8 and FP16, and give no calibration cache."""
    return read_precision(flags) == "int8" and "--fp16" in flags and "--calib" not in flags


def as_best(flags: Flags) -> Flags:
    return Flags({**flags.given, "--best": ("",)}, flags.notes)


def calibration_cache(flags: Flags) -> str:
    return flags.value("--calib") if "int8" in _allowed(flags) else ""


def _allowed(flags: Flags) -> tuple[str, ...]:
    """Return the precisions that the engine may have."""
    precision = read_precision(flags)
    return ("fp16", "int8") if precision == "auto" else (precision,)


def read_fp32_layers(flags: Flags) -> list[str]:
    if (flags.value("--precisionConstraints") or "none") not in _CONSTRAINTS:
        message = f"{flags.value('--precisionConstraints')!r} is not allowed."
        raise refusal("--precisionConstraints", message, f"Use one of {', '.join(_CONSTRAINTS)}.")
    layers = flags.pairs("--layerPrecisions")
    if layers and "--stronglyTyped" in flags:
        message = "a strongly typed network takes its types from the model alone."
        raise refusal("--layerPrecisions", message, "Leave out this flag or --stronglyTyped.")
    kept = [name for name, kind in layers.items() if kind == "fp32"]
    for name, kind in layers.items():
        is_exception = any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in kept)
        if kind != "fp32" and (kind not in _allowed(flags) or is_exception):
            message = f"{name}:{kind} can't be set here: a layer can only be held in fp32."
            raise refusal("--layerPrecisions", message, "List just the layers to keep in fp32.")
    return kept


def read_io_types(flags: Flags, flag: str) -> list[str]:
    types = []
    for item in filter(None, flags.value(flag).split(",")):
        kind, _, layouts = item.partition(":")
        if "chw" not in layouts.lower().split("+"):
            message = f"{item} can't be set here: only the linear format, chw, is supported."
            raise refusal(flag, message, f"Write {kind}:chw.")
        types.append(kind)
    return types


def precision_notes(flags: Flags) -> Iterator[Finding]:
    precision = read_precision(flags)
    asked = [flag for flag in _REDUCED if flag in flags]
    if asked and "--stronglyTyped" in flags:
        yield warning(
            "trtexec-note",
            f"{' '.join(asked)} is off: as in trtexec, --stronglyTyped takes types from the model.",
            "Leave out --stronglyTyped, or export the model in that precision.",
        )
    if precision == "fp16" and not asked:
        yield info("trtexec-note", "--useDLACore turns on FP16, as in trtexec.")
    if precision == "int8" and "--calib" not in flags:
        yield info(
            "trtexec-note",
            "INT8 without --calib needs samples, or Q/DQ nodes in the model. Without them trtexec"
            " makes up the ranges, and its engine is good only for timing.",
            "Add `--set samples=FOLDER`, give --calib, or use --fp16.",
        )
    if "int8" not in _allowed(flags) and "--calib" in flags:
        yield warning("trtexec-note", "--calib has no effect without INT8.", "Add --int8.")
    layers = flags.pairs("--layerPrecisions")
    if layers and flags.value("--precisionConstraints") in ("", "none"):
        yield info(
            "trtexec-note",
            "--layerPrecisions is applied. trtexec would need --precisionConstraints for that.",
        )
    if free := [name for name, kind in layers.items() if kind != "fp32"]:
        message = f"--layerPrecisions: {', '.join(free)} may run as asked, but the builder decides."
        yield info("trtexec-note", message)
