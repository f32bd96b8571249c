#!/usr/bin/env python3
"""Fails if the libraries' public API has lost anything that the last release had."""

import argparse
import subprocess
import sys
from pathlib import Path

from facts import Fact, breaks
from listing import Listing
from workspace import Workspace

HERE = Path(__file__).resolve().parent
RELEASED = HERE / "released.txt"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--renew",
        action="store_true",
        help="if nothing is lost, make today's API the released one",
    )
    arguments = parser.parse_args()

    released = set(map(Fact.parse, RELEASED.read_text().splitlines()))
    try:
        current = Listing(Workspace(HERE.parents[1]), released).facts()
    except subprocess.CalledProcessError as error:
        sys.exit(f"The API can't be listed, because `{' '.join(error.cmd)}` failed.")
    if found := breaks(released, current):
        print(*found, sep="\n")
        print(
            f"\nThese changes break programs that use the release: {len(found)} in all."
        )
        print(
            "Keep the old item beside the new one, or re-export it from its old path."
        )
        return 1
    if arguments.renew:
        ordered = sorted(current, key=lambda fact: (fact.subject, str(fact)))
        RELEASED.write_text("".join(f"{fact}\n" for fact in ordered))
    print(
        f"The API keeps the release's {len(released)} facts, and adds {len(current - released)}."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
