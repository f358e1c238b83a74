"""Checks the manual's links, commands and examples."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from trt_agent.cli.app import make_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_column_has_a_heading(page):
    headers = re.findall(r"^(\|.*)\n\| ?---", page.read_text(), re.M)
    assert [header for header in headers if re.search(r"\| *\|", header)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_every_command_shown_exists_and_has_its_flags():
    commands = typer.main.get_command(make_app()).commands
    blocks = re.findall(r"^```\w*\n(.*?)^```", "\n".join(map(Path.read_text, PAGES)), re.M | re.S)
    lines = re.findall(r"(?:^|sudo |\| )trt-agent (.*)", "".join(blocks).replace("\\\n", ""), re.M)
    assert len(lines) > 10
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        known = {
            flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)
        }
        used = {word.partition("=")[0] for word in words if re.match(r"--?\w", word)}
        assert name == "trtexec" or used <= known, (name, used - known)


@pytest.mark.rtx
def test_the_allocators_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/allocator.md").read_text(), re.S)
    script = example.replace("import tensorrt as", "import tensorrt_rtx as")
    assert "peak_bytes=0" in subprocess.check_output([sys.executable, "-c", script], text=True)
