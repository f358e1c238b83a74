"""Writes lines of Prometheus's text format.

Each model has about 60 lines. prometheus-client builds objects for every line, and checks its names
again at every scrape, which takes a tenth of a second for 100 models.
"""

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def heading(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"


def label_set(**labels: str) -> str:
    pairs = ",".join([f'{label}="{_escaped(labels[label])}"' for label in sorted(labels)])
    return f"{{{pairs}}}" if pairs else ""


def line(name: str, labels: str, value: float) -> str:
    """`labels` is from `label_set`."""
    return f"{name}{labels} {float(value)!r}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
