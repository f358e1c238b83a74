"""Finds the rule for a line, at a cost that doesn't grow with the table.

Each pattern is indexed by one of its words, so a line is split once and then tried only against
the few patterns whose words it holds.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from trt_agent.logs.lines import Line
from trt_agent.logs.rules import RULES, Role, Rule, RuleVariant

_TO_WORDS = bytes(b | 32 if b < 128 and chr(b).isalpha() else 32 for b in range(256))
_PLACEHOLDER = re.compile(r"(?<!\?P)<(\w+)>")
_OUTLINE = (
    (re.compile(r"\(\?<?!(?:[^()]|\([^()]*\))*\)|(?<=\()\?(?::|P<\w+>)"), ""),
    (re.compile(r"\\[wS][*+]?|(?<!\\)\[(?:\\.|[^\]])*\]|<\w+>"), "#"),
    (re.compile(r"\\."), " "),
    (re.compile(r"([a-zA-Z ])\?"), r"(\1)?"),
)
_GROUP = re.compile(r"\(([^()]*)\)(\?)?")
_WHOLE_WORD = re.compile(r"(?<![a-z#])[a-z]+(?![a-z#])")
# Words of ordinary lines, which would send most of a log to the regular expressions.
_COMMON = (
    "tensorrt", "tactic", "tactics", "skipping", "missing", "format", "scratch", "memory", "layer",
    "input", "output", "tensor", "node", "engine", "shape", "dimensions", "cuda", "error", "time",
    "timing", "device", "version", "registered", "importer", "optimization", "network", "kernel",
    "plugin", "cache", "default", "generated", "loaded",
)  # fmt: skip


class IndexedPattern(NamedTuple):
    place: int
    rule: Rule
    source: str
    words: tuple[bytes, ...]
    """What a line must hold: the rarest first, but last the one that the pattern is indexed by."""


class LineMatch(NamedTuple):
    rule: Rule
    values: dict[str, str]
    from_end: int
    """Where the match starts, counted back from the end of the line."""


def words_of(text: str) -> set[bytes]:
    return set(text.encode("ascii", "replace").translate(_TO_WORDS).split())


def patterns_of(rule: Rule | RuleVariant) -> Iterator[str]:
    return filter(None, map(str.strip, re.sub(r"\\\n *", "", rule.patterns).splitlines()))


def _rarity(word: str) -> int:
    return 3 if word in _COMMON else len(word)


def _required_words(outline: str) -> set[frozenset[str]]:
    """Return sets of words such that every match contains all the words of one set.

    In `outline`, `#` stands for unknown letters.
    """
    bare = outline
    while _GROUP.search(bare):
        bare = _GROUP.sub("#", bare)
    words = frozenset(_WHOLE_WORD.findall(bare))
    group = _GROUP.search(outline)
    if not group or sum(map(_rarity, words)) > 8:
        return {words}
    options = group[1].split("|") + [""] * bool(group[2])
    head, tail = outline[: group.start()], outline[group.end() :]
    return {words for option in options for words in _required_words(head + option + tail)}


def _outline(source: str) -> str:
    """Reduce a pattern to its letters, spaces and groups."""
    for pattern, replacement in _OUTLINE:
        source = pattern.sub(replacement, source)
    return source.lower()


@cache
def _compile(source: str) -> re.Pattern[str]:
    def figure(match: re.Match[str]) -> str:
        is_number = match[1].endswith(("_bytes", "_mb", "_n"))
        value = r"\d{1,20}(?:\.\d{1,9}){0,3}" if is_number else r"\S{0,300}[^\s.,:;'\")]"
        return f"(?P<{match[1]}>{value})"

    # Every repeat is bounded, so that time stays linear in the length of a line.
    bounded = re.sub(r"\.\*\??", ".{0,200}?", source)
    bounded = re.sub(r"(\\[wSd])([+*])", lambda m: f"{m[1]}{{{int(m[2] == '+')},200}}", bounded)
    return re.compile(_PLACEHOLDER.sub(figure, bounded), re.I)


def _index(rules: Iterable[Rule]) -> dict[bytes, list[IndexedPattern]]:
    sources = [(rule, source) for rule in rules for source in patterns_of(rule)]
    index = defaultdict(list)
    encode = cache(str.encode)  # The daemon keeps the index, so each word is stored once.
    for place, (rule, source) in enumerate(sources):
        for words in _required_words(_outline(source)):
            if not words:
                raise ValueError(f"{source!r} has no whole word to be indexed by")
            keyword, *others = map(encode, sorted(sorted(words), key=_rarity, reverse=True))
            index[keyword].append(IndexedPattern(place, rule, source, (*others, keyword)))
    return dict(index)


_INDEX = _index(RULES)
_KEYWORDS = frozenset(_INDEX)


def candidates(words: set[bytes]) -> list[IndexedPattern]:
    """Return the patterns that a line with these words might match."""
    return [
        each
        for keyword in _KEYWORDS & words
        for each in _INDEX[keyword]
        if each.words[0] in words and words.issuperset(each.words)
    ]


def match(line: Line, patterns: Iterable[IndexedPattern]) -> LineMatch | None:
    """Return the match of the pattern that is earliest in the table, if any matches."""
    # Further into a verbose line, the words may be the name of a layer.
    find = re.Pattern.match if line.level == "verbose" else re.Pattern.search
    by_place = {pattern.place: pattern for pattern in patterns}
    for _, (_, rule, source, _) in sorted(by_place.items()):
        if _may_match(rule, line) and (found := find(_compile(source), line.message)):
            return LineMatch(rule, _values(found), len(line.message) - found.start())
    return None


def match_variant(variant: RuleVariant, lines: Iterable[Line]) -> dict[str, str] | None:
    """Return the values that the variant captures from the lines, or None if it doesn't match."""
    texts = [text for line in lines for text in (line.message, line.text)]
    for source in patterns_of(variant):
        for text in texts:
            if found := _compile(source).search(text):
                return _values(found)
    return None if variant.patterns else {}


def _values(found: re.Match[str]) -> dict[str, str]:
    return {name: value for name, value in found.groupdict().items() if value}


def _may_match(rule: Rule, line: Line) -> bool:
    if line.level in ("verbose", "info"):
        return rule.in_info_lines
    if rule.role is Role.HARMLESS:
        return "Error Code" not in line.message
    # A program that logs a vague failure as a warning has recovered from it.
    return line.level != "warning" or rule.role not in (Role.SYMPTOM, Role.CONSEQUENCE)
