"""The application of the test's image: it runs `detector` on ONNX Runtime."""

import time

import numpy as np
import onnxruntime

from trt_agent_client import Model

model = Model("detector", load=lambda plan: onnxruntime.InferenceSession(plan[:]))
model.wait()
shown = None
while True:
    try:
        with model.use() as session:
            session.run(None, {"x": np.ones((1, 32), np.float32)})
    except Exception as problem:  # noqa: BLE001
        print("failed:", repr(problem)[:80], flush=True)
    if shown != model.engine_id:
        shown = model.engine_id
        print("engine", shown, flush=True)
    time.sleep(0.01)
