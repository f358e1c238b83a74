"""Every fix in the product names only flags that the command in use accepts."""

import ast
import re
import shlex
from functools import cache
from pathlib import Path

import pytest
import typer

import trt_agent
from trt_agent.cli import flags
from trt_agent.cli.app import make_app
from trt_agent.logs.rules import RULES
from trt_agent.protocol.requests import EngineHandle
from trt_agent.spec.advice import rewrite_fix
from trt_agent.spec.model import ModelSpec
from trt_agent.spec.trtexec import translate
from trt_agent.spec.trtexec.flags import BENCHMARK, TAKEN
from trt_agent.worker.probes import determinism

PACKAGE = Path(trt_agent.__file__).parent
COMMANDS = typer.main.get_command(make_app()).commands
FLAG = re.compile(r"(?<![\w-])--[A-Za-z][\w-]*")
REGEX_ESCAPE = re.compile(r"\\[bdsSw]")
FIX_ARGUMENT = {"error": 2, "warning": 2, "info": 2, "refusal": 2, "not_writable": 2}
OWN_CODE = {
    "trtexec": list(PACKAGE.glob("spec/trtexec/*.py")),
    "publish": [PACKAGE / "release/publishing.py"],
}


def accepted_by(command):
    """`explain` advises on NVIDIA's trtexec, so its flags are that program's."""
    own = {flag for each in COMMANDS[command].params for flag in (*each.opts, *each.secondary_opts)}
    trtexec = {*TAKEN, *BENCHMARK}
    return {"trtexec": own | trtexec, "explain": trtexec}.get(command, own) | {"--help"}


ANY_FLAG = set().union(*map(accepted_by, COMMANDS))


def wrong_flags(fix, command):
    """Return the flags in a printed fix that don't belong to the command they are offered for."""
    parts = rewrite_fix(fix, command).split("`")
    wrong = set(FLAG.findall(" ".join(parts[::2]))) - accepted_by(command)
    for span in parts[1::2]:
        named = set(FLAG.findall(span))
        if ours := re.search(r"\btrt-agent ([a-z][\w-]*)", span):
            wrong |= named - accepted_by(ours[1]) if ours[1] in COMMANDS else named
        elif span.startswith("--"):  # It may be another program's, such as Docker's.
            wrong |= (named & ANY_FLAG) - accepted_by(command)
    return wrong


def sentences(node):
    """Yield the strings under `node` that could be part of a fix.

    A fix is often put together from variables, so this takes every string of several words, except
    docstrings, regular expressions and messages.
    """
    match node:
        case ast.Expr(ast.Constant()) | ast.Assign([ast.Name("message")]):
            pass
        case ast.Call(ast.Attribute(ast.Name("re"))):
            pass
        case ast.Call(ast.Name(name), args, keywords) if name in FIX_ARGUMENT:
            for child in (*args[FIX_ARGUMENT[name] :], *keywords):
                yield from sentences(child)
        case ast.JoinedStr(parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in parts)
            for part in parts:
                if isinstance(part, ast.FormattedValue):
                    yield from sentences(part)
        case ast.Constant(str(text)) if re.search("[ `]", text) and not REGEX_ESCAPE.search(text):
            yield text
        case _:
            for child in ast.iter_child_nodes(node):
                yield from sentences(child)


def sentences_in(*paths):
    return [(path.name, text) for path in paths for text in sentences(ast.parse(path.read_text()))]


def sanitizer_fixes():
    """The compute-sanitizer command is joined from pieces, so it is checked once it is whole."""
    engine = EngineHandle(path="e", backend="tensorrt", plugins=["X"])
    faults = [each for each in vars(determinism).values() if isinstance(each, determinism._Fault)]
    return [("sanitizer", engine.sanitizer_advice(fault.tool)) for fault in faults]


@cache
def fixes_below_the_cli():
    skipped = ("cli/", "spec/advice.py", "logs/rules/")
    own = {path for paths in OWN_CODE.values() for path in paths}
    paths = [
        path
        for path in PACKAGE.rglob("*.py")
        if path not in own and not str(path.relative_to(PACKAGE)).startswith(skipped)
    ]
    rules = [(rule.name, each.fix) for rule in RULES for each in (rule, *rule.variants)]
    whole = sanitizer_fixes()
    commands = [fix.split("`")[-2] for _, fix in whole]
    found = [each for each in sentences_in(*paths) if not any(each[1] in c for c in commands)]
    return [*found, *whole, *rules]


def fixes_of(command):
    """Return the fixes in the command's own code: its module, and what only it uses."""
    module = Path(*COMMANDS[command].callback.__module__.split(".")[1:]).with_suffix(".py")
    calls = ast.walk(ast.parse((PACKAGE / module).read_text()))
    found = [
        (module.name, text)
        for call in calls
        if isinstance(call, ast.FunctionDef)
        and call.name.replace("_", "-") not in COMMANDS.keys() - {command}
        for inner in ast.walk(call)
        if isinstance(inner, ast.Call) and getattr(inner.func, "id", "") in FIX_ARGUMENT
        for text in sentences(inner)
    ]
    return found + sentences_in(*OWN_CODE.get(command, ()))


def test_the_search_finds_fixes_and_wrong_flags():
    assert sum("`" in fix for _, fix in fixes_below_the_cli()) > 100
    assert wrong_flags("Use --accept, `--shape` or `trt-agent verify --fp16`.", "trtexec") == {
        "--accept",
        "--shape",
        "--fp16",
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_no_fix_names_a_flag_that_the_command_does_not_accept(command):
    fixes = [*fixes_below_the_cli(), *fixes_of(command)]
    assert [(*each, wrong) for each in fixes if (wrong := wrong_flags(each[1], command))] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_setting_can_be_named_for_every_command(command):
    for key in (*ModelSpec.model_fields, "backend", "verbose", "verify"):
        for value in ("", ": true", ": false", ": fp16", ": x=1x2,2x2,3x2"):
            assert wrong_flags(f"Set `{key}{value}`.", command) == set()


@pytest.mark.parametrize("name", ["x", "in put:0", "a.b$(id)", "größe;#"])
def test_a_rewritten_setting_can_be_pasted_and_sets_what_the_fix_meant(name):
    fix = f"`shapes: {name}=1x2,2x2,3x2` `multiple_of: {name}=1x2` `fp32_layers: *Norm*`"
    fix += " `optimization_level: 2` `tolerance.rtol: 0.1` `accept: no-reference`"
    meant = {"shapes": {name: "1x2,2x2,3x2"}, "multiple_of": {name: "1x2"}, "fp32_layers": "*Norm*"}
    meant |= {"optimization_level": 2, "tolerance": {"rtol": 0.1}, "accept": "no-reference"}

    def parse(command, *first):
        words = [*first, *shlex.split(rewrite_fix(fix, command))]
        return COMMANDS[command].make_context(command, words)

    given = parse("build", "/m", "-o", "e").params
    keys = {key: list(given[key]) for key in ("shapes", "multiple_of", "accept", "settings")}
    assert flags.make_spec(Path("/m"), **keys) == ModelSpec(onnx="/m", **meant)
    line = parse("trtexec", "--onnx=/m")
    extra = flags.parse_settings(line.params["settings"])
    assert translate(line.args, extra=extra).spec == ModelSpec(onnx="/m", **meant)
