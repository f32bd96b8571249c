"""This process's place in its job: a rank, or only the parent of the ranks."""

import json
import os

from torch import distributed

from .. import _native
from .shield import shielded


class Rank:
    def __init__(self) -> None:
        self.has_worked = False
        self.may_join = distributed.is_available()

    def note_child(self) -> None:
        """A process that starts others before its first step or model may be no trainer."""
        if not self.has_worked:
            _native.hide()

    def note_work(self) -> None:
        if not self.has_worked:
            self.has_worked = True
            _native.note_first_work()
        if self.may_join and distributed.is_initialized():
            self.ask_distributed()

    @shielded
    def ask_distributed(self) -> None:
        if not self.may_join or not distributed.is_initialized():
            return
        self.may_join = False
        known = json.loads(_native.status() or "{}")
        rank, size = distributed.get_rank(), distributed.get_world_size()
        # Each of a launcher's processes may form a group of its own.
        if size > 1 and (rank, size) != (known["rank"], known["world_size"]):
            text = os.environ.get("LOCAL_RANK", "")
            _native.set_rank(rank, int(text) if text.isdecimal() else known["local_rank"], size)
