"""The `trt-agent` command."""

import sys

from trt_agent.startup import importing


def main() -> None:
    arguments = sys.argv[1:]
    with importing():
        from trt_agent.cli.app import make_app, run

        app = make_app(arguments[0] if arguments else None)
    run(app, as_json="--json" in arguments)
