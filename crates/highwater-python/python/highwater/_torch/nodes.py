"""Hands out autograd's nodes, as long as that is safe.

A node that Python has seen keeps its Python object for life, and PyTorch frees a chain of such nodes
by recursion. So only as many of them may be alive, in the whole process, as a stack has room for.
"""

import ctypes
import sys
import threading
from typing import Any

from torch._C import TensorBase, _FunctionBase, _functions

# Freeing a node takes up to 400 bytes of the stack, and the user's own calls need room too.
STACK_BYTES_OF_A_NODE = 1024
USUAL_STACK_BYTES = 8 << 20

# Each node that has been handed out refers to this, so Python's count of references counts them.
MARK = object()


class Budget(threading.local):
    """The thread that trains is the one that frees its graphs, so its stack sets the limit."""

    def __init__(self) -> None:
        libc, size = ctypes.CDLL(None), ctypes.c_size_t(USUAL_STACK_BYTES)
        attributes = (ctypes.c_uint64 * 16)()
        if libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes) == 0:
            libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
            libc.pthread_attr_destroy(attributes)
        self.nodes = min(size.value, USUAL_STACK_BYTES) // STACK_BYTES_OF_A_NODE


BUDGET = Budget()


def has_room() -> bool:
    return sys.getrefcount(MARK) < BUDGET.nodes


def has_node(tensor: Any) -> bool:
    try:
        return not TensorBase.is_leaf.__get__(tensor)
    except RuntimeError:
        # It is a view that was made without gradients, and its base has since changed in place.
        return False


def node_of(tensor: Any) -> Any:
    """Returns `None` if the tensor has no node, or if there is no room."""
    is_available = has_room() and has_node(tensor)
    return counted(TensorBase.grad_fn.__get__(tensor)) if is_available else None


def earlier_nodes(node: Any) -> list[Any]:
    """Returns none if there is no room."""
    edges = class_of(node).next_functions.__get__(node) if has_room() else ()
    return [counted(earlier) for earlier, _ in edges if earlier is not None]


def class_of(node: Any) -> Any:
    """The native class, whose attributes run none of the user's code."""
    return _FunctionBase if issubclass(type(node), _FunctionBase) else type(node)


def counted(node: Any) -> Any:
    # A weight's node ends every chain, and may live as long as its model.
    if type(node) is not _functions.AccumulateGrad:
        class_of(node).metadata.__get__(node)["highwater"] = MARK
    return node
