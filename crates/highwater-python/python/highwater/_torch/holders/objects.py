"""Looks into objects without running their code: no property, `__getattr__`, `__len__` or `__hash__`."""

import ctypes
import gc
import inspect
import sys
from collections import OrderedDict, deque
from itertools import islice
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from ... import _native
from .. import libraries

COLLECTIONS = (list, tuple, dict, deque, set, frozenset)
# Classes are known by their `id`, since a metaclass may have a `__hash__` of its own.
PLAIN_COLLECTIONS = {id(kind) for kind in (*COLLECTIONS, OrderedDict)}
NATIVE_DESCRIPTORS = (GetSetDescriptorType, MemberDescriptorType)

# A subclass or a metaclass may override each of these attributes.
bases_of = vars(type)["__mro__"].__get__
name_of = vars(type)["__name__"].__get__
attributes_of = vars(type)["__dict__"].__get__
traceback_of = vars(BaseException)["__traceback__"].__get__
context_of = vars(BaseException)["__context__"].__get__
_module_globals: Any = vars(ModuleType)["__dict__"].__get__


def is_a(value: object, kind: Any) -> bool:
    """`isinstance` would ask the value for its `__class__`."""
    return issubclass(type(value), kind)


def class_attribute(kind: type, name: str) -> Any:
    found = (attributes_of(base).get(name) for base in bases_of(kind))
    return next((it for it in found if it is not None), None)


def native_getter(kind: type, name: str) -> Any:
    """The getter of an attribute that native code defines, or `None`."""
    found = (attributes_of(base).get(name) for base in bases_of(kind))
    return next((it.__get__ for it in found if is_a(it, NATIVE_DESCRIPTORS)), None)


class Layout:
    """Where the instances of one class keep their attributes."""

    def __init__(self, kind: type) -> None:
        self.read_dict = native_getter(kind, "__dict__")
        self.slots = [
            (name, slot.__get__)
            for base in bases_of(kind)
            if "__slots__" in attributes_of(base)
            for name, slot in list(attributes_of(base).items())
            if type(slot) is MemberDescriptorType
        ]

    def fields(self, value: object) -> list[tuple[Any, Any]]:
        own: Any = self.read_dict(value) if self.read_dict else None
        fields = list(dict.items(own)) if is_a(own, dict) else []
        for name, read in self.slots:
            try:
                fields.append((name, read(value)))
            except AttributeError:
                continue
        return fields


def sample(collection: Any, base: Any, count: int) -> tuple[list[Any], int, int | None]:
    """The newest items of a collection whose built-in class is `base`, its length and its limit."""
    length, limit = base.__len__(collection), None
    if base is deque:
        limit = deque.maxlen.__get__(collection)
    if base is list and length > 1 and list.__getitem__(collection, -1) is None:
        # It was made at its full length, and fills from the front.
        filled, limit = 0, length
        while filled < length:
            middle = (filled + length) // 2
            is_empty = list.__getitem__(collection, middle) is None
            filled, length = (filled, middle) if is_empty else (middle + 1, length)
    if base in (list, tuple):
        newest = slice(max(length - count, 0), length)
        return list(base.__getitem__(collection, newest))[::-1], length, limit
    if base is dict:
        parts = (dict.values(collection), dict.keys(collection))
        return (
            [item for part in parts for item in list(islice(reversed(part), count))],
            length,
            None,
        )
    items = deque.__reversed__(collection) if base is deque else base.__iter__(collection)
    return list(islice(items, count)), length, limit


def globals_of(module: object) -> dict[str, Any]:
    """A lazy module would import itself if it were asked for them."""
    return _module_globals(module) if is_a(module, ModuleType) else {}


def is_heap_class(kind: type) -> bool:
    """False for the classes that are built into Python or an extension."""
    return bool(vars(type)["__flags__"].__get__(kind) & 1 << 9)


def is_users_class(kind: type) -> bool:
    name = attributes_of(kind).get("__module__")
    return type(name) is str and is_users_scope(globals_of(sys.modules.get(name)))


def is_users_scope(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of one of the user's modules, or of a notebook."""
    file = scope.get("__file__")
    return _native.is_users(file) if type(file) is str else scope.get("__name__") == "__main__"


def locals_of(frame: FrameType) -> list[tuple[str, Any]]:
    """A function's variables. Before Python 3.13, `f_locals` would leave a copy on the frame."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return []
    if sys.version_info >= (3, 13):
        return list(frame.f_locals.items())
    if libraries.frame_reader is None:
        return []
    read = libraries.frame_reader.highwater_locals
    read.restype = ctypes.py_object
    return list(read(ctypes.py_object(frame)).items())


def referents(value: object, count: int) -> list[Any]:
    """What a native object refers to, other than its class."""
    return [it for it in gc.get_referents(value)[-count:] if not is_a(it, type)]
