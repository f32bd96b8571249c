"""Splits Rust source into tokens, without its comments, its attributes and its test-only code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

TOKEN = re.compile(
    r"""//[^\n]* | /\*
      | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*"
      | '(?:\\.[^']*|[^'\\])' | '\w+
      | (?:r\#)?\w+ | :: | \.\. | \S""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_MARK = re.compile(r"/\*|\*/")
ITEMS_WITH_A_BODY = {"enum", "fn", "impl", "mod", "struct", "trait", "union"}
ITEMS_WITH_A_VALUE = {"const", "let", "static", "type", "use"}


@dataclass
class Token:
    """A word, a literal or a sign. An opening bracket holds the tokens up to its partner."""

    text: str
    line: int
    inner: list["Token"] = field(default_factory=list)


def parse(source: str) -> list[Token]:
    groups: list[list[Token]] = [[]]
    for token in scan(source):
        if token.text in (")", "]", "}"):
            groups.pop()
            continue
        groups[-1].append(token)
        if token.text in ("(", "[", "{"):
            groups.append(token.inner)
    return without_tests(groups[0])


def scan(source: str) -> Iterator[Token]:
    position, line = 0, 1
    while match := TOKEN.search(source, position):
        line += source.count("\n", position, match.start())
        position, text = match.end(), match.group()
        if text == "/*":
            depth = 1
            while depth and (mark := COMMENT_MARK.search(source, position)):
                position, depth = (
                    mark.end(),
                    depth + (1 if mark.group() == "/*" else -1),
                )
        elif not text.startswith("//"):
            yield Token(text, line)
        line += source.count("\n", match.start(), position)


def text_at(tokens: list[Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def split_at_commas(tokens: list[Token]) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return [part for part in parts if part]


def is_for_tests(condition: list[Token]) -> bool:
    """Whether a `cfg(…)`, or a condition inside one, holds only in a build of tests."""
    word = text_at(condition, 0)
    if word in ("cfg", "all", "any"):
        answers = map(is_for_tests, split_at_commas(condition[1].inner))
        return all(answers) if word == "any" else any(answers)
    return word in ("test", "doctest")


def without_tests(tokens: list[Token]) -> list[Token]:
    """Keeps only the attributes that decide where a name leads: `path` and `macro_export`."""
    kept, index = [], 0
    while index < len(tokens):
        is_inner = text_at(tokens, index + 1) == "!"
        if tokens[index].text != "#" or text_at(tokens, index + 1 + is_inner) != "[":
            tokens[index].inner = without_tests(tokens[index].inner)
            kept.append(tokens[index])
            index += 1
            continue
        attribute = tokens[index + 1 + is_inner].inner
        index += 2 + is_inner
        if is_for_tests(attribute):
            index = len(tokens) if is_inner else end_of_item(tokens, index)
            while kept and kept[-1].text == "#":
                kept.pop()
        elif text_at(attribute, 0) in ("path", "macro_export"):
            kept.append(Token("#", attribute[0].line, attribute))
    return kept


def end_of_item(tokens: list[Token], start: int) -> int:
    """The index after the item, statement, field or match arm that begins at `start`."""
    ends = {",", ";", "{"}
    for index in range(start, len(tokens)):
        text = tokens[index].text
        if text in ends:
            return index + 1
        if "," in ends and text in ITEMS_WITH_A_BODY:
            ends = {";", "{"}
        elif (
            "," in ends
            and text in ITEMS_WITH_A_VALUE
            and text_at(tokens, index + 1) != "fn"
        ):
            ends = {";"}
    return len(tokens)
