"""The start of the daemon's process, which `trt-agent serve` becomes.

On a Jetson the GPU gets the memory that the daemon leaves, so this process loads as little as it
can. It is a new interpreter, without the command line's libraries.
"""

import gc
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

# With `-c`, Python would import from the current folder first.
_START = f"import sys; sys.path = [p for p in sys.path if p]; import {__name__} as p; p.run()"


def become_daemon(config: Path) -> NoReturn:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is something to reload.
    arguments = ["trt-agent", "serve", "--config", str(config.absolute())]
    os.execv(sys.executable, [sys.executable, "-c", _START, *arguments])


def run() -> NoReturn:
    signal.signal(signal.SIGHUP, lambda *_: None)  # Children would inherit SIG_IGN.
    from pydantic import BaseModel

    # FastAPI would compile its OpenAPI models as it is imported. Only /openapi.json needs them.
    BaseModel.model_config["defer_build"] = True
    import fastapi  # noqa: F401

    del BaseModel.model_config["defer_build"]
    # FastAPI would load all of pydantic 1, only to check that no route uses it.
    sys.modules["pydantic.v1"] = None  # type: ignore[assignment]
    from trt_agent.daemon.server import main

    gc.collect()
    gc.freeze()  # What was imported stays, so no later collection need look at it.
    sys.exit(main(Path(sys.argv[-1])))
