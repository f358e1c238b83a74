"""Swaps trt-agent's engines into a running application, and reports how they do.

    detector = Model("detector", load=deserialize, unload=release)
    with detector.use() as engine:
        run(engine, frame)

It needs only the standard library and Python 3.8. docs/application.md is its manual.
"""

from trt_agent_client.model import Model
from trt_agent_client.plan import NoEngineError

__all__ = ["Model", "NoEngineError"]
