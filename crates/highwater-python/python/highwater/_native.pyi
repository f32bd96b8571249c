from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from torch import Tensor

_T = TypeVar("_T")
SHIM_SOURCE: str

def start(program: str) -> bool: ...
def end(error: str | None) -> None:
    """Ends the measuring. Without an error, the process's exit status tells how the job ended."""

def exit_at_the_latest(status: int) -> None:
    """Ends the process in a few seconds, in case its last figures wait for a thread that hangs."""

def note_exit(status: int) -> None:
    """Tells of an exit that will run no exit handlers."""

def set_rank(rank: int, local_rank: int, world_size: int) -> None: ...
def launch() -> str:
    """The id that makes this process's children one run with it."""

def hide() -> None:
    """Keeps this process out of the reports until its first work."""

def note_first_work() -> None:
    """Shows this process as a trainer, and starts the export of its spans if one is asked for."""

def status() -> str | None: ...
def metrics() -> dict[str, int]: ...
def with_snapshot(root: str, read: Callable[[Path], _T]) -> _T:
    """Calls `read` with a folder under `root` that has this moment's status and evidence."""

def is_active() -> bool: ...
def note_collection(phase: str, info: dict[str, int]) -> None: ...
def warn(kind: str, message: str) -> None: ...
def tag(key: str, value: str) -> None: ...
def load_shim(path: Path) -> None: ...
def load_frame_reader(path: Path) -> None: ...
def set_folders(authors: list[tuple[str, bool]], roots: list[str]) -> None:
    """`authors` has how the paths begin that aren't the user's, each with whether it is a library's.

    The user's paths are shown from the first of `roots` that fits.
    """

def set_launched(start: str) -> None:
    """Makes the files of a library the user's, if their paths begin so. Only the first call counts."""

def name_cell(file: str, name: str) -> None: ...
def name_class(path: str, kind: str, /) -> None: ...
def is_users(file: str) -> bool: ...
def source_text(file: str, line: int) -> str: ...
def sample_whole_gpu(ordinal: int) -> None: ...
def mark(tensor: Tensor, kind: str, owner: int | None) -> bool:
    """Returns true if the tensor needs a `ForeignBlock`, since no allocator holds its memory."""

def take_replaced() -> set[int]:
    """The owners of the tensors that this thread has marked, and that have been freed since."""

def mark_named(tensor: Tensor, name: str, owner: int | None = None) -> None: ...
def call_with_views_for_zeros(function: Callable[[], Any]) -> Any:
    """The native `function` may run only `zeros_like`. Without a shim, the result is `None`."""

def unmark(tensor: Tensor) -> None: ...
def is_weight(tensor: Tensor) -> bool: ...
def note_gradient_of(tensor: Tensor) -> bool:
    """Notes that the tensor has got a gradient, and returns whether it is a weight."""

def note_unseen_gradient() -> None: ...
def unseen_gradients() -> int:
    """How many gradients may have been stored whose memory only a search can find."""

def begin_pass(model: int, first_input: Tensor | None) -> bool:
    """Takes in a model's call, inside its phase. Returns whether its blocks are described."""

def note_input(input: Tensor) -> None: ...
def user_line() -> str | None: ...
def update_facts(json: str) -> None:
    """Replaces the fields of the core's `Facts` that the object has."""

def suspect_memory(is_last: bool) -> int | None:
    """The bytes of growth that want a holder, or `None` if no search is due. It waits for the fold."""

def report_holder(
    found: object, blocks: list[tuple[int | None, int, float, float | None]]
) -> int | None:
    """Takes a `Holding` and its blocks. Returns how much it has grown, or `None` if it is empty."""

def update_holder(
    path: str, *, source: str | None = None, limit: int | None = None, held: str | None = None
) -> None: ...
def hook_setter(descriptor: object, assigning: Callable[[Tensor, Tensor], None]) -> None:
    """Calls `assigning` with the object and the value, unless that is `None`, before each assignment."""

def hook_calls(
    function: Callable[..., Any],
    *,
    plain: Callable[..., Any],
    outside: Callable[..., Any],
    failed: Callable[[int, BaseException], None],
    finish: Callable[[int, object], None],
) -> None:
    """Makes a call of `function` a scope, if a module that `enter_module` has entered is running.

    `plain` is a copy of the function, and does its work. `outside` gets all other calls that no
    routine takes. `failed` gets a token for `leave_since`, and the error of a call that native code
    has begun. `finish` gets such a token and the module or optimizer, if a routine can't end its step.
    """

# A routine may skip such a wrapper, and call its `__wrapped__`.
def hook_backward(wrapper: Callable[..., Any]) -> None: ...
def hook_update(wrapper: Callable[..., Any]) -> None: ...
def hook_followed(wrapper: Callable[..., Any], listener: Callable[..., None]) -> None:
    """Does the work of a wrapper that `followed` has made for a native listener."""

# The steps that have ended, the open step's calls of models and its backward passes, and the calls
# with gradients since the last backward pass.
_Counts: TypeAlias = Sequence[int]

class Routine:
    """Repeats Python's decisions on the thread that makes it."""

    def know(self, module: object, class_name: str, is_in_step: bool) -> None:
        """Notes an outermost call. One that has begun a step replaces all before it."""

    def start(
        self, step: int | None, now: _Counts, most: _Counts, seconds: float, optimizer: object
    ) -> None:
        """It begins steps for so many seconds. With no optimizer, each of those is one call."""

    def progress(self) -> tuple[int | None, _Counts, int] | None:
        """The open step's token, the counts, and how many calls of models it has taken."""

    def stop(self) -> None: ...
    def is_in_step(self) -> bool: ...

def halt_routines() -> None:
    """Makes the running routines of all threads leave their next call to Python."""

def learn_tensor_layout(tensor: Tensor, address: int) -> None:
    """No function takes a tensor before this. `address` is the tensor's `_cdata`."""

# These get the arguments of a `Cache`'s `update` and `reorder_cache`.
def name_updated_layer(*args: Any, **options: Any) -> None: ...
def name_all_layers(*args: Any, **options: Any) -> None: ...

# Each of these returns a token for `leave`, which must be called on the same thread.
def enter_step() -> int: ...
def enter_phase(name: Literal["backward", "optimizer", "eval"]) -> int: ...
def enter_scope(name: str) -> int: ...
def enter_update(is_phase: bool) -> int:
    """Begins a region in which `has_kept_blocks` tells whether the thread has made lasting tensors."""

def enter_marker() -> int:
    """Begins a region that measures nothing. `is_open` tells whether its call is still running."""

def leave(token: int, error: str | None = None) -> None: ...
def is_open(token: int) -> bool: ...
def has_kept_blocks() -> bool: ...
def is_in_update() -> bool: ...
def is_in_module() -> bool: ...
def note_activity(scope: str) -> None:
    """Enters and leaves a scope, which shows that the loop isn't stalled."""

# `leave_since` ends the scopes of these three. A module's key is its `id`.
def enter_module(key: int, kind: str) -> None:
    """Enters an outermost module. If it has no name, its scope is named `kind`."""

def enter_inner_module(key: int) -> None:
    """Enters a module that another has called."""

def enter_module_again(key: int) -> None:
    """Enters the scope that a module last ran in, as checkpointing runs it in the backward pass."""

def last_token() -> int: ...
def leave_since(token: int, error: str | None = None) -> None:
    """Leaves the phases and modules that this thread has entered since `last_token` gave `token`.

    An interruption can strike as a call returns, and so lose the token of what it has entered.
    """

class ModuleName:
    """Gives a module's scope its name, for as long as it lives."""
    def __init__(self, key: int) -> None: ...
    def set(self, name: str, is_compiled: bool) -> None: ...

class Weights:
    """Tensors whose gradients count as model data, for as long as it lives."""
    def add(self, weight: Tensor) -> None: ...
    def add_trained(
        self, weight: Tensor, gpu: int | None, name: str, bytes: int, has_gradient: bool
    ) -> None:
        """Tells whether a weight that an optimizer holds has a gradient at an update."""

class GraphPool:
    """Counts a CUDA graph's private pool from each replay on, for as long as it lives."""
    def __init__(self, id: tuple[int, int]) -> None: ...
    def note_replay(self) -> None: ...

class Chunk:
    """Reports a chunk for as long as it lives. The sizes are in bytes, and the chunk's has padding."""
    def __init__(self, group: str, bytes: int, tensors: list[int], place: str) -> None: ...
    def state(self) -> str: ...
    def transition(self, to: str) -> None:
        """Changes the state of all its tensors."""
    def access(self) -> None: ...
    def release(self) -> None: ...
    def reduce(self) -> None:
        """Takes its tensors from `compute`, through `ready_for_reduce`, to `hold`."""

class NcclStart:
    """Calls what the process gains on its GPUs outside the allocator, until `end`, NCCL's."""
    def __init__(self) -> None: ...
    def end(self) -> None: ...

class ForeignBlock:
    """Counts host memory that libtorch hasn't allocated as model data, for as long as it lives."""
    def __init__(self, address: int, bytes: int, kind: str) -> None: ...

class FirstUpdate:
    """Make this just before an optimizer's first update."""
    def finish(self, state: list[Tensor]) -> None:
        """Counts the tensors as optimizer state, at the update's own peak too."""
