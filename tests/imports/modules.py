"""Reads a crate's modules, and finds the module that defines each name that they use."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tokens import Token, parse, split_at_commas, text_at

Names = tuple[str, ...]
DEFINITIONS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}


@dataclass(frozen=True)
class Mention:
    """A path in a `use` declaration or in code."""

    names: Names
    line: int
    is_reexport: bool = False


@dataclass(eq=False)
class Module:
    """A file, or a `mod` block inside one."""

    names: Names
    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    definitions: set[str] = field(default_factory=set)
    aliases: dict[str, Names] = field(default_factory=dict)
    globs: list[Names] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)

    @property
    def root(self) -> "Module":
        return self.parent.root if self.parent else self

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


@dataclass(frozen=True)
class Target:
    """Where a path leads: to an item that `module` defines, or to the module itself."""

    module: Module
    is_item: bool


def read_crate(root: Path) -> Module:
    module = Module((), root, None)
    read(module, parse(root.read_text()), root.parent, is_top=True)
    return module


def read(module: Module, tokens: list[Token], folder: Path, is_top: bool) -> None:
    """Notes what `tokens` declare and mention. The files of child modules lie in `folder`."""
    index = 0
    while index < len(tokens):
        token, before, after = (
            tokens[index],
            text_at(tokens, index - 1),
            text_at(tokens, index + 1),
        )
        end = index + 1
        if token.text == "use" and after != "<":
            end = next(i for i in range(index, len(tokens)) if tokens[i].text == ";")
            is_public = before == "pub" or (
                before == "(" and text_at(tokens, index - 2) == "pub"
            )
            read_use(module, (), tokens[index + 1 : end], is_public)
        elif token.text == "mod" and text_at(tokens, index + 2) in (";", "{"):
            read_child(module, tokens, index, folder)
            end = index + 3
        elif token.text == "macro_rules":
            name = text_at(tokens, index + 2)
            module.definitions.add(name)
            if before == "#" and module.parent:
                module.root.aliases[name] = ("crate", *module.names, name)
            end = index + 3
        elif token.text in DEFINITIONS and is_top:
            module.definitions.add(
                text_at(tokens, index + 2) if after == "mut" else after
            )
        elif token.text.isidentifier() and before not in (".", "::", "fn"):
            while (
                text_at(tokens, end) == "::" and text_at(tokens, end + 1).isidentifier()
            ):
                end += 2
            names = tuple(part.text for part in tokens[index:end:2])
            # A lone lower-case word that isn't called is most likely a variable.
            if len(names) > 1 or token.text[0].isupper() or after in ("(", "!", "::"):
                module.mentions.append(Mention(names, token.line))
        elif before != "pub" and token.text != "#":
            # A macro at the top of a module, such as `thread_local!`, can define items.
            read(module, token.inner, folder, is_top and before == "!")
        index = end


def read_use(
    module: Module, names: Names, tokens: list[Token], is_public: bool
) -> None:
    if tokens[-1].text == "{":
        prefix = (*names, *(token.text for token in tokens[:-1] if token.text != "::"))
        for part in split_at_commas(tokens[-1].inner):
            read_use(module, prefix, part, is_public)
        return
    words = [token.text for token in tokens if token.text != "::"]
    alias = words[-1]
    if "as" in words:
        words = words[:-2]
    names = (*names, *words)
    if alias == "*":
        module.globs.append((*names[:-1], "self"))
    else:
        module.aliases.setdefault(names[-2] if alias == "self" else alias, names)
    module.mentions.append(Mention(names, tokens[0].line, is_public))


def read_child(parent: Module, tokens: list[Token], index: int, folder: Path) -> None:
    name, body = tokens[index + 1].text, tokens[index + 2]
    file, inner, folder = parent.file, body.inner, folder / name
    if body.text == ";":
        while text_at(tokens, index - 1) in ("pub", "("):
            index -= 1
        if text_at(tokens, index - 1) == "#":
            file = (
                parent.file.parent / tokens[index - 1].inner[2].text.strip('"')
            ).resolve()
            folder = file.parent
        else:
            file = (
                folder / "mod.rs"
                if (folder / "mod.rs").exists()
                else folder.with_suffix(".rs")
            )
        inner = parse(file.read_text())
    parent.children[name] = child = Module((*parent.names, name), file, parent)
    read(child, inner, folder, is_top=True)


Seen = frozenset[tuple[Module, str, bool]]


def resolve(module: Module, names: Names, seen: Seen = frozenset()) -> list[Target]:
    """Where each part of a path leads, through re-exports. It is empty for another crate's item."""
    steps: list[Target] = []
    for position, name in enumerate(names):
        target = look_up(module, name, position == len(names) - 1, seen)
        if target is None:
            return []
        steps.append(target)
        if target.is_item:
            break
        module = target.module
    return steps


def look_up(module: Module, name: str, is_last: bool, seen: Seen) -> Target | None:
    if name == "*":
        return Target(module, is_item=True)
    relative = {"crate": module.root, "self": module, "super": module.parent}.get(name)
    # A module and a function can share a name. Only the module can have a path go on after it.
    child = module.children.get(name)
    if found := relative or (None if is_last else child):
        return Target(found, is_item=False)
    if name in module.definitions:
        return Target(module, is_item=True)
    if (module, name, is_last) in seen:
        return None
    seen |= {(module, name, is_last)}
    if name in module.aliases:
        steps = resolve(module, module.aliases[name], seen)
        # `use a::b` brings in both a function `b` and a module `b`.
        if not is_last and steps and steps[-1].is_item:
            steps = resolve(module, (*module.aliases[name], "self"), seen)
        return steps[-1] if steps else None
    for glob in module.globs:
        steps = resolve(module, glob, seen)
        source = steps[-1].module if steps and not steps[-1].is_item else None
        if source and (target := look_up(source, name, is_last, seen)):
            return target
    return Target(child, is_item=False) if child else None
