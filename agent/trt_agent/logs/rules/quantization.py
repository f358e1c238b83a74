"""INT8 builds: calibration and Q/DQ nodes."""

from trt_agent.logs.rules.rule import Role, Rule

_GIVE_SCALES = (
    "Build with `precision: int8` and real inputs in `samples`, which calibrates the model. Or give"
    " a calibration cache with `calibration_cache`, export the model with Q/DQ nodes, or build with"
    " `precision: fp16`."
)

RULES = (
    Rule(
        "int8-flag",
        Role.CAUSE,
        "(?P<precision>int8|fp16) is not configured in the builder",
        "The model has Q/DQ nodes or layers in {precision}, and the build doesn't allow that.",
        "Build with `precision: {precision}`.",
        code="bad-spec",
    ),
    Rule(
        "quantization-form",
        Role.CAUSE,
        r"""
        only supports symmetric
        shiftisallzeros
        non-zero zero.point
        zero.?point.* (must be|all zeros?|not supported)
        scale coefficients must all be positive
        only activation (data)?types allowed as input
        (de)?quantizelayer.* (only|must|cannot)
        (plugin|op):? (dynamicquantizelinear|qlinear(conv|matmul|add|mul)|\
            convinteger|matmulinteger)\b
        qdqgraphoptimizer\.cpp
        """,
        "The model is quantised in a form that TensorRT doesn't take. It needs symmetric int8"
        " Q/DQ pairs with positive scales, zero points of 0 and float biases.",
        "Build the float model with `precision: int8` and real inputs in `samples`. Or quantise it"
        " again in that form: with NVIDIA's Model Optimizer, or in ONNX Runtime with the QDQ"
        " format, ActivationSymmetric on and QuantizeBias off.",
        code="unsupported-op",
        explains=(
            "node-rejected",
            "plugin-not-found",
            "operator-tried",
            "layer-rejected",
            "assertion",
        ),
    ),
    Rule(
        "calibration-data",
        Role.CAUSE,
        r"""
        assertion (min_ <= max_|getter\(i\) != 0|maxrange|scales\.size\(\) ==)
        (calibrator|calibration)\w*\.cpp.* assertion
        exception caught in get_batch
        (calibration|calibrator) .*(batch size|dimensions?).* (mismatch|must|does not match)
        tensor .* is uniformly zero
        failed to parse calibration (table|cache)
        """,
        "INT8 calibration gave no usable ranges. By likelihood: the cache belongs to another"
        " model; the calibrator's batches are empty, have the wrong shape, or lead to NaN.",
        "Delete the calibration cache, and calibrate again on real, preprocessed inputs of the"
        " model's shape. Or build with `precision: fp16`.",
        code="int8-calibration-missing",
        explains=("assertion", "int8-calibration-missing"),
    ),
    Rule(
        "int8-calibration-missing",
        Role.CAUSE,
        r"""
        no scaling factors detected
        failed while configuring int8 mode
        int8 .*(requires|needs|without|but no|not provided).* (calibrat\w+|dynamic range)
        int8 calibration (cache|table|file) .*(not found|does not exist)
        (tensor|input) .* (is missing|has no|does not have) (a )?dynamic range
        calibration failure occurr?ed
        (could not|cannot|failed to|unable to) (open|read|find|load) .{0,20}calib(ration)? \
            (cache|table|file)
        (could not|cannot) find (scales?|dynamic range) for tensor
        required to run int8 calibrator
        failed to set int8 dynamic range
        (no|neither) calibrator .*(dynamic range|scales|q/dq)
        calibration (table|cache) .*(is empty|is missing)
        """,
        "INT8 was asked for, and nothing gives the tensors' ranges.",
        _GIVE_SCALES,
        explains=("no-calibrator",),
    ),
    Rule(
        "no-calibrator",
        Role.WARNING,
        r"""
        calibrator is not being used
        int8 calibration file not specified
        no calibrator specified
        file does not exist: \S*calib
        """,
        "INT8 was asked for without calibration, so the engine's results can't be trusted.",
        _GIVE_SCALES,
        code="int8-calibration-missing",
    ),
)
