"""The lines of the API listing, and the comparison of two listings."""

from collections import defaultdict
from dataclasses import dataclass

from workspace import Features

ALIAS = "is "
IMPLEMENTABLE = "can be implemented"
REQUIRES = "requires "


@dataclass(frozen=True)
class Fact:
    """One line of the listing: `subject: claim [features]`."""

    subject: str
    claim: str
    features: Features = frozenset()

    @property
    def is_impl(self) -> bool:
        return self.claim.startswith("impl")

    def __str__(self) -> str:
        needs = f" [with {' '.join(sorted(self.features))}]" if self.features else ""
        return f"{self.subject}: {self.claim}{needs}"

    @staticmethod
    def parse(line: str) -> "Fact":
        text, _, features = line.partition(" [with ")
        subject, claim = text.split(": ", 1)
        return Fact(subject, claim, frozenset(features.removesuffix("]").split()))


def breaks(released: set[Fact], current: set[Fact]) -> list[str]:
    """Says how `current` fails a program that was written against `released`."""
    by_subject: dict[str, list[Fact]] = defaultdict(list)
    for fact in current:
        by_subject[fact.subject].append(fact)
    claims = {(fact.subject, fact.claim) for fact in released}
    found = []
    for old in sorted(released, key=str):
        now = by_subject[old.subject]
        # Only an added requirement is a break: a method may gain a default.
        if old.claim.startswith(REQUIRES):
            continue
        added = sorted((f for f in now if f not in released), key=str)
        if not any(f.claim == old.claim and f.features <= old.features for f in now):
            alike = [
                f
                for f in added
                if f.claim == old.claim or not (f.is_impl or old.is_impl)
            ]
            found.append("\n".join([f"lost  {old}", *(f" now  {f}" for f in alike)]))
        if old.claim == IMPLEMENTABLE:
            required = (f for f in added if f.claim.startswith(REQUIRES))
            found += [
                f"added {f}" for f in required if (f.subject, f.claim) not in claims
            ]
    return found
