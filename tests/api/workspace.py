"""Loads rustdoc's description of a workspace, and finds the paths by which users name its items."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = Any
Features = frozenset[str]
# The path of an item's definition, and its kind. Unlike an id, it is the same in every crate's file.
Key = tuple[tuple[str, ...], str]


@dataclass(frozen=True)
class Item:
    """One entry in a crate's JSON file."""

    crate: "Crate"
    json: Json

    @property
    def kind(self) -> str:
        return str(next(iter(self.json["inner"])))

    @property
    def body(self) -> Json:
        return self.json["inner"][self.kind]

    @property
    def name(self) -> str:
        return str(self.json["name"])

    @property
    def is_hidden(self) -> bool:
        return {"other": "#[doc(hidden)]"} in self.json["attrs"]

    @property
    def is_public(self) -> bool:
        return self.json["visibility"] == "public" and not self.is_hidden

    @property
    def features(self) -> Features:
        """The Cargo features that the item's own `#[cfg]` attributes ask for."""
        conditions = [str(attribute) for attribute in self.json["attrs"]]
        wanted = " ".join(c for c in conditions if "CfgTrace" in c and "Not(" not in c)
        return frozenset(re.findall(r'name: "feature", value: Some\("(.*?)"\)', wanted))

    def children(self, ids: list[int | None]) -> list["Item"]:
        return [item for id in ids if (item := self.crate.item(id))]

    def contains(self, other: "Item") -> bool:
        outer, inner = self.json["span"], other.json["span"]
        return bool(
            outer
            and inner
            and outer["filename"] == inner["filename"]
            and outer["begin"] <= inner["begin"] <= outer["end"]
        )


class Crate:
    """A library, as Cargo and rustdoc describe it."""

    def __init__(self, package: Json, description: Json) -> None:
        self.package = package
        self.index: Json = description["index"]
        self.paths: Json = description["paths"]
        self.root = Item(self, self.index[str(description["root"])])
        self.gated_modules = list(self.find_gated_modules(self.root, frozenset()))

    def item(self, id: int | None) -> Item | None:
        json = self.index.get(str(id))
        return Item(self, json) if json else None

    def key(self, id: int | None) -> Key | None:
        entry = self.paths.get(str(id))
        return (tuple(entry["path"]), entry["kind"]) if entry else None

    def find_gated_modules(
        self, module: Item, features: Features
    ) -> Iterator[tuple[Item, Features]]:
        if features:
            yield module, features
        for child in module.children(module.body["items"]):
            if child.kind == "module":
                yield from self.find_gated_modules(child, features | child.features)

    def features_for(self, item: Item) -> Features:
        """The features that an item needs, with those of the modules that it is written in."""
        around = (
            needs for module, needs in self.gated_modules if module.contains(item)
        )
        return item.features.union(*around)


@dataclass(frozen=True)
class Export:
    """A path that a user can write, with the features that it needs."""

    path: str
    key: Key
    features: Features


class Workspace:
    """The libraries of one Cargo workspace."""

    def __init__(self, folder: Path) -> None:
        self.crates = document(folder)
        self.items = {
            key: Item(crate, json)
            for crate in self.crates
            for json in crate.index.values()
            if json["crate_id"] == 0 and (key := crate.key(json["id"]))
        }
        self.published = [c for c in self.crates if c.package["publish"] != []]
        self.exports = [
            export
            for crate in self.published
            for export in self.walk(crate.root.name, crate.root, frozenset(), ())
        ]

    def walk(
        self, path: str, parent: Item, features: Features, ancestors: tuple[Item, ...]
    ) -> Iterator[Export]:
        """Yields all that a user can name under `path`, which is a module or a `use Enum::*`."""
        if any(parent.json is ancestor.json for ancestor in ancestors):
            return
        ancestors = (*ancestors, parent)
        is_module = parent.kind == "module"
        for child in parent.children(parent.body["items" if is_module else "variants"]):
            if child.is_hidden or (is_module and not child.is_public):
                continue
            is_use = child.kind == "use"
            key = child.crate.key((child.body if is_use else child.json)["id"])
            if key is None:
                continue
            target = self.items.get(key)
            if target and target.is_hidden:
                continue
            needs = features | child.features
            if target and target.crate is child.crate:
                needs |= target.crate.features_for(target)
            if is_use and child.body["is_glob"]:
                if target:
                    yield from self.walk(path, target, needs, ancestors)
                else:
                    yield Export(f"{path}::*", key, needs)
                continue
            child_path = f"{path}::{child.body['name'] if is_use else child.name}"
            yield Export(child_path, key, needs)
            if target and target.kind == "module":
                yield from self.walk(child_path, target, needs, ancestors)


def document(folder: Path) -> list[Crate]:
    """Runs rustdoc with the Cargo arguments of CI's `cargo doc`, so that both share one build."""
    # Private and hidden items tell whether a user can write a struct literal or implement a trait.
    flags = "--document-private-items --document-hidden-items --cap-lints allow"
    environment = os.environ | {
        "RUSTDOC": str(Path(__file__).resolve().with_name("rustdoc")),
        "RUSTDOCFLAGS": f"-Z unstable-options --output-format json {flags}",
    }
    command = ["cargo", "doc", "--quiet", "--workspace", "--no-deps", "--lib"]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    metadata = json.loads(subprocess.check_output(command, cwd=folder))
    output = Path(metadata["target_directory"], "doc")
    return [
        Crate(package, json.loads((output / f"{target['name']}.json").read_bytes()))
        for package in metadata["packages"]
        for target in package["targets"]
        if "lib" in target["kind"]
    ]
