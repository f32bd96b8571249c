"""Turns a workspace into facts about its public API, which a later version must keep true."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from facts import ALIAS, IMPLEMENTABLE, REQUIRES, Fact
from signatures import Printer
from workspace import Crate, Export, Item, Key, Workspace

# Stable code can't name these traits.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}
# Items of these modules of the standard library are written without their path.
PLAIN_MODULES = {"boxed", "clone", "cmp", "convert", "default", "marker", "ops"}
PLAIN_MODULES |= {"option", "panic", "result", "string", "vec"}


class Listing:
    """Describes each item under one of its public paths, and lists the others as aliases.

    An item keeps the path under which the release described it. A move behind a re-export, or a
    new and shorter path, then changes no line.
    """

    def __init__(self, workspace: Workspace, released: set[Fact]) -> None:
        self.workspace = workspace
        described = {f.subject for f in released if not f.claim.startswith(ALIAS)}
        paths: dict[Key, list[Export]] = defaultdict(list)
        for export in workspace.exports:
            paths[export.key].append(export)

        def rank(export: Export) -> tuple[bool, bool, int, str]:
            path, home = export.path, f"{export.key[0][0]}::"
            return (
                path not in described,
                not path.startswith(home),
                path.count("::"),
                path,
            )

        self.main = {
            key: min(paths[key], key=rank) for key in paths if key in workspace.items
        }
        # Types that users get from a signature, and can use although they can't name them.
        self.unnamed: dict[Key, str] = {}

    def facts(self) -> set[Fact]:
        facts = {
            fact for crate in self.workspace.published for fact in features_of(crate)
        }
        for export in self.workspace.exports:
            if export.key[1] == "module" and export.key in self.main:
                facts.add(Fact(export.path, "mod", export.features))
            elif self.main.get(export.key) is export:
                facts |= self.describe(export)
            else:
                facts.add(
                    Fact(export.path, ALIAS + self.name(export.key), export.features)
                )
        done: set[Key] = set()
        while waiting := self.unnamed.keys() - done:
            done |= waiting
            for key in waiting:
                if key[1] != "trait" and self.workspace.items[key].is_public:
                    facts |= self.describe(Export(self.unnamed[key], key, frozenset()))
        return facts

    def name(self, key: Key) -> str:
        """Names an item without the private modules that it happens to be defined in."""
        path = key[0]
        if key in self.main:
            return self.main[key].path
        if key in self.workspace.items:
            return self.unnamed.setdefault(key, f"_::{path[-1]}")
        if path[0] in ("alloc", "core", "std") and len(path) > 2:
            return (
                path[-1] if path[1] in PLAIN_MODULES else f"std::{path[1]}::{path[-1]}"
            )
        return "::".join([path[0], *path[1:][-1:]])

    def name_of(self, crate: Crate, id: int) -> str:
        key = crate.key(id)
        assert key, f"rustdoc gives no path for item {id} of {crate.root.name}"
        return self.name(key)

    def describe(self, export: Export) -> set[Fact]:
        item = self.workspace.items[export.key]
        printer = Printer(partial(self.name_of, item.crate))
        facts = list(self.declaration(export.path, item, printer))
        if item.kind in ("struct", "enum", "union", "trait"):
            ids = item.body["implementations" if item.kind == "trait" else "impls"]
            for block in item.children(ids):
                facts += self.implementation(export.path, block)
        return {Fact(f.subject, f.claim, f.features | export.features) for f in facts}

    def declaration(self, path: str, item: Item, printer: Printer) -> Iterator[Fact]:
        body, printer = item.body, printer.nested()
        if item.kind == "function":
            yield Fact(path, printer.function(body))
            if body["header"]["is_const"]:
                yield Fact(path, "can be called in a constant")
        elif item.kind in ("constant", "assoc_const"):
            yield Fact(path, f"const {printer.type(body['type'])}")
        elif item.kind == "static":
            yield Fact(
                path,
                f"static {'mut ' * body['is_mutable']}{printer.type(body['type'])}",
            )
        elif item.kind in ("type_alias", "assoc_type"):
            names, clause = printer.generics(body["generics"])
            bounds = f": {printer.bounds(body['bounds'])}" if body.get("bounds") else ""
            value = f" = {printer.type(body['type'])}" if body["type"] else ""
            yield Fact(path, f"type{names}{bounds}{value}{clause}")
        elif item.kind == "trait":
            yield from self.trait(path, item, printer)
        elif item.kind in ("struct", "enum", "union"):
            yield Fact(path, item.kind + "".join(printer.generics(body["generics"])))
            yield from members(path, item, printer)
        else:
            yield Fact(path, item.kind)

    def trait(self, path: str, item: Item, printer: Printer) -> Iterator[Fact]:
        body = item.body
        names, clause = printer.generics(body["generics"])
        parents = printer.bounds(body["bounds"])
        header = f"{'unsafe ' * body['is_unsafe']}trait{names}"
        yield Fact(path, header + (f": {parents}" if parents else "") + clause)
        if body["is_dyn_compatible"]:
            yield Fact(path, "can be used as dyn")
        # A parent that users can't name seals the trait.
        is_sealed = "_::" in parents
        if not is_sealed:
            yield Fact(path, IMPLEMENTABLE)
        for member in item.children(body["items"]):
            default = {
                "function": "has_body",
                "assoc_const": "value",
                "assoc_type": "type",
            }
            if not is_sealed and not member.body[default[member.kind]]:
                yield Fact(path, REQUIRES + member.name)
            if not member.is_hidden:
                for fact in self.declaration(f"{path}::{member.name}", member, printer):
                    yield Fact(fact.subject, fact.claim, member.features)

    def implementation(self, path: str, block: Item) -> Iterator[Fact]:
        body, crate = block.body, block.crate
        if body["blanket_impl"] or body["is_negative"] or block.is_hidden:
            return
        if body["trait"] and not self.is_usable(block):
            return
        printer = Printer(partial(self.name_of, crate))
        names, clause = printer.generics(body["generics"])
        printer.self_type = printer.type(body["for"])
        features = frozenset() if body["is_synthetic"] else crate.features_for(block)
        if body["trait"]:
            claim = f"impl{names} {printer.path(body['trait'])}"
            claim += f" for {printer.self_type}" * (printer.self_type != path) + clause
            yield Fact(path, claim, features)
            for member in block.children(body["items"]):
                if member.kind == "assoc_type":
                    value = printer.nested().type(member.body["type"])
                    yield Fact(path, f"{claim} has {member.name} = {value}", features)
            return
        is_generic = printer.self_type != path
        header = f" in impl{names} {printer.self_type}{clause}" if is_generic else ""
        for member in block.children(body["items"]):
            if member.is_public:
                for fact in self.declaration(f"{path}::{member.name}", member, printer):
                    yield Fact(
                        fact.subject, fact.claim + header, features | member.features
                    )

    def is_usable(self, block: Item) -> bool:
        """Whether a trait's implementation involves only traits and types that users can reach."""
        keys: list[Key | None] = []

        def note(id: int) -> str:
            keys.append(block.crate.key(id))
            return ""

        Printer(note).path(block.body["trait"])
        Printer(note).type(block.body["for"])
        return all(
            key
            and key[0][-1] not in UNSTABLE_TRAITS
            and (
                key in self.main
                or key not in self.workspace.items
                or (key in self.unnamed and key[1] != "trait")
            )
            for key in keys
        )


def members(path: str, item: Item, printer: Printer) -> Iterator[Fact]:
    """The fields or variants. If users can list them all, a new one is a break too."""
    shape, ids = "", item.body.get("variants", item.body.get("fields"))
    match item.body.get("kind"):
        case "unit" | "plain":
            shape, ids = "unit ", []
        case {"tuple": ids}:
            shape = "tuple "
        case {"plain": {"fields": ids}} | {"struct": {"fields": ids}}:
            pass
    children = item.children(ids)
    is_enum = item.kind == "enum"
    # The fields of a variant are public without saying so.
    visible = [
        child
        for child in children
        if child.is_public or (item.kind in ("enum", "variant") and not child.is_hidden)
    ]
    for child in visible:
        child_path = f"{path}::{child.name}"
        if is_enum:
            number = child.body["discriminant"]
            facts = [
                Fact(
                    child_path, "variant" + (f" = {number['value']}" if number else "")
                )
            ]
            facts += members(child_path, child, printer)
        else:
            facts = [Fact(child_path, f"field {printer.type(child.body)}")]
        yield from (
            Fact(f.subject, f.claim, f.features | child.features) for f in facts
        )
    if len(visible) == len(ids) and "non_exhaustive" not in item.json["attrs"]:
        names = [child.name for child in visible]
        # The order of variants decides their numbers and how they compare.
        listed = ", ".join(names if is_enum else sorted(names))
        yield Fact(path, f"has exactly {shape}{{{listed}}}")


def features_of(crate: Crate) -> Iterator[Fact]:
    features = crate.package["features"]
    yield Fact(crate.root.name, "crate")
    for name, enabled in features.items():
        if name != "default":
            yield Fact(crate.root.name, f"feature {name}")
        for other in features.keys() & enabled:
            yield Fact(crate.root.name, f"feature {name} enables {other}")
