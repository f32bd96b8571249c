"""Exact, always-on memory accounting for training with PyTorch.

`python -m highwater train.py` measures a script with no change to it. The functions here are for
loops that need to say more. Each starts the measuring if it hasn't begun. Importing this package
starts nothing, and doesn't import torch.
"""

# `python -m highwater` runs this file before the script's folder is on the path. A module that it
# imported would hide one of the same name in that folder, so the functions are loaded at first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import (
        backward,
        evaluate,
        metrics,
        name,
        optimize,
        report,
        scope,
        status,
        step,
        tag,
        track,
        watch,
    )

__all__ = [
    "backward",
    "evaluate",
    "metrics",
    "name",
    "optimize",
    "report",
    "scope",
    "status",
    "step",
    "tag",
    "track",
    "watch",
]


def load_ipython_extension(_shell: object) -> None:
    """`%load_ext highwater` starts the measuring, as soon as the notebook has imported torch."""
    from . import _importing, _start

    _importing.after_torch_loads(lambda: _start.session("notebook"))


def __getattr__(attribute: str) -> object:
    if attribute not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
    from . import _api

    globals().update({function: getattr(_api, function) for function in __all__})
    return globals()[attribute]


def __dir__() -> list[str]:
    return __all__
