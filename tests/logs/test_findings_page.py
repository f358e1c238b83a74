"""docs/findings.md is made from the tables. Run this file to write it again."""

from pathlib import Path

from trt_agent.findings import AREAS, CODES, Blame, Retry
from trt_agent.logs.diagnosis import CODES_IN_LOGS

PAGE = Path(__file__).parents[2] / "docs/findings.md"
REWRITE = "python tests/logs/test_findings_page.py"
BLAME = {
    Blame.RESOURCES: "memory, disk space or time ran out, or the job was stopped",
    Blame.AGENT: "a bug in trt-agent",
    Blame.MACHINE: "no engine can run here",
    Blame.PLATFORM: "the engine was built for another TensorRT or GPU",
    Blame.FILE: "the engine's file is damaged",
    Blame.ENGINE: "the engine crashes, or its output is wrong",
    Blame.BUILDER: "TensorRT's builder",
    Blame.INPUT: "your model, samples, settings or request",
    Blame.APPLICATION: "the program that uses the engine",
    Blame.NOBODY: "it is information, and the engine works",
}
RETRY = {
    Retry.NEVER: "nothing",
    Retry.LATER: "waiting, because the machine's condition can change",
    Retry.AFTER_RECLAIM: "freeing memory, then builder settings that need less, then waiting",
    Retry.LEANER: "builder settings that need less memory, then waiting",
    Retry.MORE_WORKSPACE: "a larger workspace, then waiting",
}


def label(member):
    return member.name.lower().replace("_", " ")


def legend(members, meanings):
    return "\n".join(f"  - *{label(member)}*: {meanings[member]}." for member in members)


HEAD = f"""\
# Finding codes

Every problem is reported as a finding: a `code`, a `severity` (error, warning or info), a
`message`, the `evidence` and a `fix`. The root cause comes first.

- **Exit** is a command's exit status when its first error has that code. `explain` reports on
  another program's run, so it exits with 1 for any error.
- **Logs** marks the codes that [`explain`](explain.md) can find in a log.
- **Blame** says what is at fault, if the finding is an error:
{legend(Blame, BLAME)}
- **Retry** says what can make the same build succeed on the same platform:
{legend(Retry, RETRY)}
- `accept` turns an error into a warning, except those marked as a crash.

This page is written by `{REWRITE}`.
"""


def render():
    lines = [HEAD]
    for area, codes in AREAS.items():
        lines += [
            f"## {area}\n",
            "| Code | Meaning | Exit | Blame | Retry | Logs |",
            "|---|---|---|---|---|---|",
        ]
        for code in codes:
            cells = [f"`{code.name}`", code.meaning + " A crash." * code.crash, f"{code.exit:d}"]
            cells += [label(code.blame), label(code.retry), "yes" * (code.name in CODES_IN_LOGS)]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def test_the_page_is_in_step_with_the_tables():
    assert CODES.keys() >= CODES_IN_LOGS
    assert PAGE.read_text() == render(), f"run `{REWRITE}`"


if __name__ == "__main__":
    PAGE.write_text(render())
