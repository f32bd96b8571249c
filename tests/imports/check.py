#!/usr/bin/env python3
"""Fails if the files of a crate import each other in a cycle, or a layer imports a higher one."""

import argparse
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from modules import Module, Target, read_crate, resolve

REPOSITORY = Path(__file__).resolve().parents[2]
LAYERED_CRATE = REPOSITORY / "crates/highwater/src/lib.rs"
# From the top down. The crate's root, and modules that only re-export, are above them all.
LAYERS = [
    "adapter",
    "tools",
    "tracker",
    "region",
    "output",
    "findings",
    "accounting",
    "source",
]


@dataclass(frozen=True)
class Import:
    """A path that leads from `user` to somewhere in the same crate."""

    user: Module
    line: int
    path: str
    steps: list[Target]

    def __str__(self) -> str:
        source = self.steps[-1].module.file
        return f"{short(self.user.file)}:{self.line} imports {self.path} from {short(source)}"


def short(file: Path) -> str:
    return os.path.relpath(file, REPOSITORY)


def imports_of(crate: Module) -> Iterator[Import]:
    for module in crate.walk():
        for mention in module.mentions:
            steps = resolve(module, mention.names)
            is_passed_on = (
                mention.is_reexport and steps and steps[-1].module in module.walk()
            )
            if steps and not is_passed_on:
                yield Import(module, mention.line, "::".join(mention.names), steps)


def cycles(crate: Module) -> list[str]:
    """Describes each group of files that all reach one another, with the imports among them."""
    graph: dict[Path, dict[Path, Import]] = {module.file: {} for module in crate.walk()}
    for found in imports_of(crate):
        target = found.steps[-1]
        if target.is_item and target.module.file != found.user.file:
            graph[found.user.file].setdefault(target.module.file, found)

    def reachable(start: Path) -> set[Path]:
        reached: set[Path] = set()
        waiting = set(graph[start])
        while waiting:
            reached |= waiting
            waiting = {other for file in waiting for other in graph[file]} - reached
        return reached

    reach = {file: reachable(file) for file in graph}
    groups = {tuple(sorted(b for b in reach[a] if a in reach[b])) for a in graph} - {()}
    return [
        f"These {len(group)} files form a cycle:"
        + "".join(f"\n  {graph[a][b]}" for a in group for b in group if b in graph[a])
        for group in sorted(groups)
    ]


def layer_faults(crate: Module) -> list[str]:
    def depth(module: Module) -> int:
        return (
            LAYERS.index(module.names[0]) if set(module.names[:1]) & set(LAYERS) else -1
        )

    faults = [
        f"{short(child.file)} defines items outside every layer ({', '.join(LAYERS)})."
        for name, child in crate.children.items()
        if name not in LAYERS and any(module.definitions for module in child.walk())
    ]
    upward: dict[tuple[Path, Path], Import] = {}
    for found in imports_of(crate):
        *route, end = (step.module for step in found.steps)
        # A path may pass through a re-export at the top, but not through a higher layer.
        reached = [end, *(module for module in route if depth(module) >= 0)]
        if any(depth(module) < depth(found.user) for module in reached):
            upward.setdefault((found.user.file, end.file), found)
    return faults + [f"A layer uses a higher one: {found}" for found in upward.values()]


def crate_roots(package: Path) -> list[Path]:
    patterns = ["src/lib.rs", "src/**/main.rs", "src/bin/*.rs"]
    return sorted(
        {root for pattern in patterns for root in package.resolve().glob(pattern)}
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "packages", nargs="*", type=Path, help="their folders (default: all)"
    )
    packages = parser.parse_args().packages
    for package in packages:
        if not crate_roots(package):
            parser.error(f"{package} has no src/lib.rs and no main.rs")
    everything = [*sorted(REPOSITORY.glob("crates/*")), REPOSITORY / "tests"]
    faults, files = [], 0
    for root in (
        root for package in packages or everything for root in crate_roots(package)
    ):
        crate = read_crate(root)
        files += len({module.file for module in crate.walk()})
        faults += cycles(crate) + (layer_faults(crate) if root == LAYERED_CRATE else [])
    print(
        *faults,
        f"Checked the imports of {files} files. Faults: {len(faults)}.",
        sep="\n",
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
