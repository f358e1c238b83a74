"""Prepares the graph for a builder, by applying its rewrites, its repairs and its precision."""

from collections.abc import Callable

from trt_agent.findings import Failure, error
from trt_agent.protocol.events import Rewritten
from trt_agent.protocol.requests import BuildRequest
from trt_agent.worker.graph.fp16_convert import convert_to_half
from trt_agent.worker.graph.instance_norm import rewrite_instance_norms
from trt_agent.worker.graph.load import load_model
from trt_agent.worker.graph.model import OnnxModel, all_nodes
from trt_agent.worker.graph.quantize.qdq import insert_qdq, prepare_for_qdq
from trt_agent.worker.graph.rewrites import rewrite
from trt_agent.worker.graph.rewrites.editor import Editor, original_name
from trt_agent.worker.graph.rewrites.targets import Target
from trt_agent.worker.graph.save import save_model


def prepare(
    request: BuildRequest, target: Target, report: Callable[[Rewritten], None], *, typed: bool
) -> tuple[OnnxModel, set[str]]:
    """Return the model and the nodes to keep in FP32. If `typed`, FP16 is put into the graph."""
    model = load_model(request.model)
    editor = Editor(model, target, request.folder, request.profiles, request.precision)
    rewritten, calibrated = rewrite(editor, request.recipe.repairs), request.int8_layers is not None
    report(rewritten.model_copy(update={"has_int8": True}) if calibrated else rewritten)
    if calibrated:
        prepare_for_qdq(editor)
    elif request.precision == "int8" and not is_quantised(model):
        _require_calibration(request, typed)
    if keep := set(request.recipe.fp32_nodes):
        keep |= {node.name for node in model.graph.node if original_name(node.name) in keep}
    if "instance-norm-rewrite" in request.recipe.repairs:
        keep |= rewrite_instance_norms(model, request.recipe.instance_norm_as_primitives)
        keep |= {node.name for node in model.graph.node if node.name.rpartition("/")[0] in keep}
    if typed and (request.precision == "fp16" or calibrated):
        model = convert_to_half(model, request.folder, keep)
    if request.int8_layers:
        insert_qdq(Editor(model, target, request.folder), request.int8_layers)
    if request.save_onnx:
        save_model(model, request.save_onnx)
    return model, keep


def is_quantised(model: OnnxModel) -> bool:
    """Return True if the graph has Q/DQ nodes."""
    return any(n.op_type in ("QuantizeLinear", "DequantizeLinear") for n in all_nodes(model.graph))


def _require_calibration(request: BuildRequest, typed: bool) -> None:
    """Refuse an INT8 build of a float graph in which no layer could get INT8 scales."""
    if not typed and request.calibration_cache:
        return
    if not typed:
        reason, fix = "no calibration cache was given", "Set `calibration_cache`"
    elif "weight-streaming" in request.recipe.repairs:
        reason = "weight streaming needs a strongly typed network, which can't be calibrated"
        fix = "Raise `gpu_budget` so that the weights need no streaming"
    elif request.strongly_typed:
        reason, fix = "a strongly typed network can't be calibrated", "Set `strongly_typed: false`"
    else:
        reason, fix = "this backend can't calibrate", "Use a TensorRT older than 11"
    message = f"INT8 would not be applied: the model has no Q/DQ nodes, and {reason}."
    fix += ", quantise the model with Q/DQ nodes, or set `precision: fp16`."
    raise Failure(error("unsupported-option", message, fix))
