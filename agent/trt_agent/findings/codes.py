"""The table of finding codes. A test keeps docs/findings.md in step with it."""

from dataclasses import dataclass
from enum import Enum, Flag, IntEnum, auto


class Exit(IntEnum):
    """A command's exit status."""

    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    MACHINE = 3


class Blame(Enum):
    """What is at fault when a finding is an error.

    When the errors of one job blame different things, the earliest member here counts. For
    example, a worker that crashed after a failed allocation says nothing about the engine.
    """

    RESOURCES = auto()
    """Memory, disk space or time ran out, or the job was stopped."""
    AGENT = auto()
    """A bug in trt-agent."""
    MACHINE = auto()
    """No engine can run here."""
    PLATFORM = auto()
    """The engine was built for another TensorRT or GPU."""
    FILE = auto()
    """The engine's file is damaged."""
    ENGINE = auto()
    """The engine crashes, or its output is wrong."""
    BUILDER = auto()
    """TensorRT's builder."""
    INPUT = auto()
    """The user's model, samples, settings or request."""
    APPLICATION = auto()
    """The program that uses the engine."""
    NOBODY = auto()
    """It is information, and the engine works."""


class Retry(Enum):
    """What can make the same build succeed on the same platform."""

    NEVER = auto()
    LATER = auto()
    """Waiting, because the machine's condition can change."""
    AFTER_RECLAIM = auto()
    """Freeing memory, then leaner builder settings, then waiting."""
    LEANER = auto()
    """Leaner builder settings, then waiting."""
    MORE_WORKSPACE = auto()
    """A larger workspace, then waiting."""


class Symptom(Flag):
    """What a finding may be a sign of. The pipeline chooses its next step by this."""

    NONE = 0
    CRASH_AT_SHAPE = auto()
    """The engine crashes or goes wrong at some shapes, so other kernels or profiles may work."""
    INACCURACY = auto()
    """The output is wrong, so a higher precision may work."""
    BUILDER_FAULT = auto()
    """The builder went wrong, so plainer settings may work."""
    INVALID_SHAPES = auto()
    """The model itself may fail at the shapes that were asked for."""
    TIGHT_LIMIT = auto()
    """One of the memory limits that trt-agent derives may be too low."""
    REFUSED_MEMORY = auto()
    """This is how an allocation that the GPU budget refused looks in a log."""


@dataclass(frozen=True)
class Code:
    """One row of the table."""

    name: str
    meaning: str
    blame: Blame
    retry: Retry = Retry.NEVER
    exit: Exit = Exit.FAILED
    crash: bool = False
    """An engine with this fault takes its application down, so `accept` can't let it through."""
    vague: bool = False
    """It says only that a step failed. A cause found in the log is reported before it."""
    symptom: Symptom = Symptom.NONE
    from_build: bool = False
    """It describes how an engine was built, so it still holds when that is verified again."""

    @property
    def out_of_memory(self) -> bool:
        """Whether memory ran out, on the machine or within a budget."""
        return self.retry in (Retry.AFTER_RECLAIM, Retry.LEANER)

    @property
    def acceptable(self) -> bool:
        """Whether `accept` can let it through. After a bug of ours, the engine is untested."""
        return not self.crash and self.blame is not Blame.AGENT


AREAS: dict[str, tuple[Code, ...]] = {
    "Input": (
        Code(
            "bad-size",
            "A size is ambiguous, malformed or too small.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "bad-spec",
            "A flag, a config key or a request is wrong.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "bad-sample",
            "A sample can't be read, or doesn't fit the model's inputs.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "samples-left-out",
            "Some files among the samples were not used.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "onnx-invalid",
            "The file is missing, cut off or not a valid ONNX model.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
            symptom=Symptom.INVALID_SHAPES,
        ),
        Code(
            "onnx-lfs-pointer",
            "The file is a Git LFS pointer, not the model.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "onnx-external-data-missing",
            "A weights file that the model names is missing or short.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "unsupported-op",
            "TensorRT can't import an operator of the model.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "unsupported-option",
            "This backend or TensorRT version lacks an option that was set.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "trtexec-note",
            "A trtexec flag has no effect here, or another one than in trtexec.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "plugin-missing",
            "A plugin that the model or engine needs isn't loaded.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "profile-missing",
            "An input is dynamic and has no shape range.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "shapes-assumed",
            "Shapes that weren't given were taken from the samples or the model.",
            Blame.NOBODY,
            from_build=True,
        ),
        Code(
            "int8-calibration-missing",
            "INT8 needs real inputs to calibrate on, Q/DQ nodes or a calibration cache.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "path-not-writable",
            "A file can't be written.",
            Blame.RESOURCES,
            Retry.LATER,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "disk-full",
            "There is too little disk space.",
            Blame.RESOURCES,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "disk-read-only",
            "The disk is mounted read-only, often after an error.",
            Blame.RESOURCES,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
    ),
    "Memory": (
        Code(
            "workspace-suffix-misread",
            "trtexec misread the unit of the workspace size.",
            Blame.INPUT,
        ),
        Code(
            "workspace-mismatch",
            "The workspace in effect is not the one that was applied.",
            Blame.BUILDER,
            from_build=True,
        ),
        Code(
            "workspace-too-small",
            "The builder needs more workspace than it was given.",
            Blame.INPUT,
            Retry.MORE_WORKSPACE,
            symptom=Symptom.TIGHT_LIMIT | Symptom.REFUSED_MEMORY,
        ),
        Code(
            "workspace-above-memory",
            "The workspace limit is above the machine's memory.",
            Blame.INPUT,
        ),
        Code(
            "workspace-reduced",
            "An attempt used less workspace than was asked for.",
            Blame.RESOURCES,
            Retry.LATER,
            from_build=True,
        ),
        Code(
            "gpu-budget-exceeded",
            "The GPU budget refused memory that was needed.",
            Blame.RESOURCES,
            Retry.LEANER,
            symptom=Symptom.TIGHT_LIMIT,
        ),
        Code(
            "host-budget-exceeded",
            "A worker was stopped at the host budget.",
            Blame.RESOURCES,
            Retry.LEANER,
        ),
        Code(
            "memory-low",
            "A worker was stopped, or not started, to keep the machine alive.",
            Blame.RESOURCES,
            Retry.AFTER_RECLAIM,
            symptom=Symptom.TIGHT_LIMIT,
        ),
        Code(
            "gpu-out-of-memory",
            "The device ran out of memory.",
            Blame.RESOURCES,
            Retry.AFTER_RECLAIM,
            symptom=Symptom.TIGHT_LIMIT | Symptom.REFUSED_MEMORY,
        ),
        Code(
            "nvmap-allocation-failed",
            "Jetson's NvMap driver could not allocate.",
            Blame.RESOURCES,
            Retry.AFTER_RECLAIM,
        ),
        Code(
            "tactics-starved",
            "Tactics were skipped for lack of memory; the engine may be slower.",
            Blame.RESOURCES,
            Retry.LATER,
            symptom=Symptom.REFUSED_MEMORY,
            from_build=True,
        ),
        Code(
            "oom-killed",
            "The process was killed, most likely by the kernel's OOM killer.",
            Blame.RESOURCES,
            Retry.AFTER_RECLAIM,
        ),
    ),
    "Build": (
        Code(
            "no-implementation",
            "TensorRT found no kernel for a node.",
            Blame.BUILDER,
            symptom=Symptom.BUILDER_FAULT | Symptom.TIGHT_LIMIT,
        ),
        Code(
            "builder-bug",
            "TensorRT failed one of its own assertions.",
            Blame.BUILDER,
            symptom=Symptom.BUILDER_FAULT | Symptom.TIGHT_LIMIT,
        ),
        Code(
            "build-failed",
            "The build failed for a reason that no rule recognises.",
            Blame.BUILDER,
            vague=True,
            symptom=Symptom.BUILDER_FAULT | Symptom.INVALID_SHAPES | Symptom.TIGHT_LIMIT,
        ),
        Code(
            "built-with-errors",
            "The build logged errors and still gave a plan.",
            Blame.BUILDER,
            symptom=Symptom.BUILDER_FAULT,
            from_build=True,
        ),
        Code(
            "dla-unavailable",
            "The DLA core that was asked for doesn't exist.",
            Blame.INPUT,
            exit=Exit.MACHINE,
        ),
        Code("dla-unsupported-layer", "A layer can't run on the DLA.", Blame.INPUT),
        Code(
            "dla-failed", "The DLA refused or failed to run its part of the engine.", Blame.BUILDER
        ),
        Code(
            "timing-cache-invalid",
            "The timing cache is damaged or from another GPU or TensorRT.",
            Blame.BUILDER,
        ),
        Code(
            "worker-crashed",
            "A worker aborted, or ended without an answer.",
            Blame.ENGINE,
            crash=True,
            vague=True,
            symptom=Symptom.BUILDER_FAULT,
        ),
        Code(
            "fault-not-reproduced",
            "bisect found no fault to look for, or could not make it show again.",
            Blame.INPUT,
        ),
        Code(
            "layer-fallback",
            "Layers run on the GPU and not the DLA, or in a higher precision than was asked for.",
            Blame.NOBODY,
        ),
        Code(
            "layer-details-missing",
            "The engine was built without the details of its layers.",
            Blame.NOBODY,
        ),
        Code("timeout", "A step or a job passed its deadline.", Blame.RESOURCES, Retry.LATER),
        Code("cancelled", "The job was cancelled.", Blame.RESOURCES),
        Code(
            "repaired",
            "A fault was found and repaired.",
            Blame.NOBODY,
            from_build=True,
        ),
        Code(
            "calibrated",
            "The model was calibrated for INT8. It names the layers that stay in FP16.",
            Blame.NOBODY,
            from_build=True,
        ),
        Code(
            "precision-skipped",
            "A precision was not tried, can't be built here, or was refused.",
            Blame.NOBODY,
            from_build=True,
        ),
    ),
    "Engine": (
        Code(
            "engine-version-mismatch",
            "The engine was built by another TensorRT version.",
            Blame.PLATFORM,
        ),
        Code("engine-device-mismatch", "The engine was built for another GPU.", Blame.PLATFORM),
        Code("engine-truncated", "The engine file is empty or cut off.", Blame.FILE),
        Code("engine-not-a-plan", "The file is not a TensorRT plan.", Blame.FILE),
        Code(
            "engine-load-failed",
            "The engine doesn't load, for a reason that no rule recognises.",
            Blame.ENGINE,
            vague=True,
        ),
    ),
    "Inference": (
        Code(
            "shape-crash",
            "The engine fails at a shape where the model works.",
            Blame.ENGINE,
            crash=True,
            symptom=Symptom.CRASH_AT_SHAPE,
        ),
        Code(
            "instance-norm-dynamic-batch",
            "FP16 InstanceNormalization crashes with a dynamic batch.",
            Blame.ENGINE,
            crash=True,
            symptom=Symptom.CRASH_AT_SHAPE,
        ),
        Code(
            "shape-incompatible",
            "The model itself doesn't work at a shape in its range.",
            Blame.INPUT,
            symptom=Symptom.INVALID_SHAPES,
        ),
        Code("shape-outside-profile", "A shape is outside the engine's profiles.", Blame.INPUT),
        Code(
            "shapes-left-out",
            "The time limit ended the sweep of shapes early.",
            Blame.RESOURCES,
            Retry.LATER,
        ),
        Code(
            "fp16-overflow",
            "Values exceed the range of FP16.",
            Blame.ENGINE,
            symptom=Symptom.INACCURACY,
        ),
        Code(
            "accuracy-loss",
            "The engine's output differs from the reference.",
            Blame.ENGINE,
            symptom=Symptom.INACCURACY,
        ),
        Code(
            "wrong-after-shape-change",
            "The output is right on a fresh context, and wrong once the shape has changed on it.",
            Blame.ENGINE,
            symptom=Symptom.CRASH_AT_SHAPE,
        ),
        Code(
            "accuracy-drift",
            "The output passes, but is further from the reference than a healthy engine's.",
            Blame.NOBODY,
        ),
        Code(
            "too-few-samples",
            "The samples can't show whether the agreement reaches its limit.",
            Blame.NOBODY,
        ),
        Code("branch-not-taken", "No input took a branch of the model.", Blame.NOBODY),
        Code(
            "blind-engine",
            "The output is constant or empty on samples where the active engine's is not.",
            Blame.INPUT,
        ),
        Code("no-reference", "There is nothing to compare the engine's output with.", Blame.INPUT),
        Code(
            "weak-reference",
            "The reference proves little: flat, empty or not independent.",
            Blame.NOBODY,
        ),
        Code("nondeterministic-output", "The same input gives different outputs.", Blame.ENGINE),
        Code(
            "illegal-memory-access",
            "A kernel touched memory that isn't its own.",
            Blame.ENGINE,
            crash=True,
            symptom=Symptom.BUILDER_FAULT,
        ),
        Code(
            "launch-timeout",
            "The GPU's watchdog ended a kernel.",
            Blame.RESOURCES,
            Retry.LATER,
            crash=True,
        ),
        Code(
            "latency-regression",
            "The engine is slower than the active one.",
            Blame.NOBODY,
            Retry.LATER,
        ),
        Code(
            "interface-changed",
            "The engine's inputs or outputs would break the application.",
            Blame.INPUT,
        ),
    ),
    "Machine": (
        Code(
            "unsupported-sm",
            "This TensorRT doesn't support this GPU.",
            Blame.MACHINE,
            exit=Exit.MACHINE,
        ),
        Code(
            "cuda-init-failed",
            "CUDA can't start: no GPU, no driver or no permission.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "gpu-access-denied",
            "This user may not open the GPU's device nodes.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "container-runtime-missing",
            "The container was started without NVIDIA's runtime, so it has no GPU.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "container-release-mismatch",
            "The container's image is for another L4T release than the host's.",
            Blame.MACHINE,
            exit=Exit.MACHINE,
        ),
        Code(
            "cpu-cores-offline",
            "ONNX Runtime can't start in a power mode that turns cores off.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "unsupported-release",
            "The board's JetPack is older than any that is supported.",
            Blame.MACHINE,
            exit=Exit.MACHINE,
        ),
        Code(
            "known-bad-release",
            "The board's L4T release has a known fault.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "library-missing",
            "TensorRT, CUDA or a library that they need is missing.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "throttled",
            "The board is slowed by heat or over-current.",
            Blame.NOBODY,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "cpu-backend",
            "This is ONNX Runtime on the CPU, not TensorRT.",
            Blame.NOBODY,
            exit=Exit.MACHINE,
        ),
    ),
    "Request": (
        Code("unauthorized", "The token is missing or wrong.", Blame.INPUT, exit=Exit.BAD_INPUT),
        Code(
            "not-found",
            "There is no such model, build, engine or blob.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "conflict",
            "The model's present state doesn't allow the request.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "too-large",
            "An upload, a body or a shape is above its limit.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "hash-mismatch",
            "An upload doesn't have the hash that names it.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
    ),
    "Package": (
        Code(
            "bad-key",
            "A key file can't be read, or is not an Ed25519 key of the right kind.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "package-invalid",
            "A package is damaged or malformed, or is not what was signed.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "package-untrusted",
            "No trusted key has signed the package.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
        Code(
            "package-incomplete",
            "A part of a package is missing from the store.",
            Blame.RESOURCES,
            Retry.LATER,
        ),
        Code(
            "engine-imported",
            "The engine came in a package, and was verified against the package's references.",
            Blame.NOBODY,
        ),
        Code(
            "platform-mismatch",
            "A package's engine is for another TensorRT or GPU, so its ONNX is built.",
            Blame.NOBODY,
        ),
        Code("build-forbidden", "A build is needed, and the config forbids it.", Blame.INPUT),
        Code(
            "release-refused",
            "A release is a replay, is for another channel or model, or was overtaken.",
            Blame.INPUT,
        ),
        Code(
            "registry-unreachable",
            "The registry doesn't answer, or the connection broke.",
            Blame.RESOURCES,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "registry-refused",
            "The registry refuses the login or the request, or lacks the tag.",
            Blame.INPUT,
            exit=Exit.BAD_INPUT,
        ),
    ),
    "Daemon": (
        Code(
            "daemon-unreachable",
            "No daemon answers at the URL.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "cannot-serve",
            "The state folder, the address or the TLS files can't be used.",
            Blame.MACHINE,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "queue-full",
            "The queue of builds is full.",
            Blame.RESOURCES,
            Retry.LATER,
            exit=Exit.MACHINE,
        ),
        Code(
            "interrupted",
            "A build was cut off by a stop, a crash or a power cut.",
            Blame.RESOURCES,
            Retry.LATER,
        ),
        Code(
            "check-skipped",
            "Health inference was put off, because a build is running.",
            Blame.RESOURCES,
            Retry.LATER,
        ),
        Code("engine-corrupt", "The engine file is not the one that was proved.", Blame.FILE),
        Code(
            "device-fault",
            "The previous engine fails too, so the device is to blame.",
            Blame.MACHINE,
            Retry.LATER,
        ),
        Code(
            "delivery-failed",
            "The engine can't be handed over, or the application fails with it.",
            Blame.APPLICATION,
            Retry.LATER,
        ),
        Code(
            "unit-failed",
            "A systemd unit can't be stopped or started.",
            Blame.APPLICATION,
            Retry.LATER,
        ),
        Code(
            "delivery-note",
            "The program that reads a delivered engine needs a setting to notice it.",
            Blame.NOBODY,
        ),
        Code(
            "application-failing",
            "The application reports failed loads, failed calls or slow calls with an engine.",
            Blame.APPLICATION,
        ),
        Code(
            "traffic-unavailable",
            "Applications can't report to the daemon's socket.",
            Blame.MACHINE,
            Retry.LATER,
        ),
        Code(
            "engines-do-not-fit",
            "The active engines need more memory together than the board has.",
            Blame.RESOURCES,
        ),
        Code("rolled-back", "The previous engine was made active again.", Blame.NOBODY),
        Code(
            "internal-error",
            "A bug in trt-agent, or an error of the disk.",
            Blame.AGENT,
            Retry.LATER,
        ),
    ),
    "Log": (
        Code(
            "unknown-error",
            "The log holds an error that no rule recognises.",
            Blame.BUILDER,
            vague=True,
        ),
        Code("harmless-warning", "A warning that needs no action.", Blame.NOBODY),
        Code("api-misuse", "The program that calls TensorRT does so wrongly.", Blame.APPLICATION),
        Code(
            "application-error",
            "The engine is fine, and the program that uses it is set up wrongly.",
            Blame.APPLICATION,
        ),
    ),
}

CODES = {code.name: code for codes in AREAS.values() for code in codes}
