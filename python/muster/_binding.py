"""A state's arrays as C takes them. Only those that have changed since the last call are read anew,
and their memory is kept and guarded for as long as they are bound."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from . import _abi, _dtensors, _streams, _tensors
from ._contents import Contents, as_error
from ._library import c
from ._shards import Allocated, Shard
from ._values import struct, text
from .errors import InvalidError, UnsupportedError


def _print_of(thing: Any) -> object:
    """Equal for two things that come to the same boxes over the same memory."""
    if type(thing) is list:
        return [_print_of(each) for each in thing]
    if isinstance(thing, Shard):
        return _print_of(thing.tensor), thing.shape, thing.offset
    if _dtensors.is_dtensor(thing):
        return _print_of(_dtensors.local_of(thing)), thing._spec
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(thing, torch.Tensor):
        if thing.layout != torch.strided or thing.is_quantized:
            raise UnsupportedError("it is sparse or quantized: give the plain tensors that it has")
        return (
            thing.data_ptr(),
            thing.untyped_storage()._cdata,
            thing.shape,
            thing.stride(),
            thing.dtype,
            thing.is_conj(),
            thing.is_neg(),
        )
    if numpy and isinstance(thing, numpy.ndarray):
        if hasattr(thing, "mask") and isinstance(thing, numpy.ma.MaskedArray):
            raise UnsupportedError("it is a masked array: give its data and its mask as two arrays")
        return thing.ctypes.data, thing.shape, thing.strides, thing.dtype, thing.flags.writeable
    if isinstance(thing, Allocated):
        return thing
    return (tensor := _tensors.read(thing)), tensor.address


def _dtype_of(source: Any, tensor: _tensors.Tensor) -> str:
    """NumPy has one name for all records of a size, so a hash tells their fields apart."""
    if getattr(getattr(source, "dtype", None), "names", None):
        return f"{tensor.dtype} {zlib.crc32(str(source.dtype.descr).encode()):08x}"
    return tensor.dtype


def _numbers(kind: Any, numbers: Sequence[int]) -> Any:
    return (kind * len(numbers))(*numbers)


@dataclass
class Bound:
    """One array's boxes on this rank."""

    name: str
    thing: Any
    print: object
    boxes: list[_abi.Array] = field(default_factory=list)
    tensors: list[_tensors.Tensor] = field(default_factory=list)
    allocated: dict[int, Allocated] = field(default_factory=dict)  # by their place in `boxes`
    words: list[tuple[ctypes.c_size_t, int]] = field(default_factory=list)  # and their values

    def is_as_bound(self) -> bool:
        return all(word.value == value for word, value in self.words)

    def _add(
        self, where: Shard | Allocated, extent: Sequence[int], dtype: str, size: int
    ) -> _abi.Array:
        if not len(where.shape) == len(where.offset) == len(extent):
            raise InvalidError(
                f"the shape {where.shape}, the offset {where.offset} and the extent "
                f"{tuple(extent)} of a box differ in length"
            )
        numbers = (_numbers(ctypes.c_uint64, each) for each in (where.shape, where.offset, extent))
        self.boxes.append(_abi.Array(text(self.name), text(dtype), size, len(extent), *numbers))
        return self.boxes[-1]

    def _add_over(self, where: Shard | Allocated, source: Any, dtype: str | None = None) -> None:
        if _dtensors.is_dtensor(source):
            raise InvalidError("a DTensor knows its boxes: give it without a Shard round it")
        tensor = _tensors.read(source)
        box = self._add(where, tensor.shape, dtype or _dtype_of(source, tensor), tensor.itemsize)
        if math.prod(tensor.shape):
            box.base, box.strides = tensor.address, _numbers(ctypes.c_int64, tensor.strides)
            self.tensors.append(tensor)
            words = map(ctypes.c_size_t.from_address, tensor.anchor.words)
            self.words += [(word, word.value) for word in words]

    def add(self, box: Shard | Allocated, owner: object) -> None:
        if isinstance(box, Shard):
            self._add_over(box, box.tensor)
        elif box._owner in (None, owner):
            self.allocated[len(self.boxes)] = box
            self._add(box, box.extent, box.dtype, box.itemsize)
        else:
            self._add_over(box, box.numpy(), box.dtype)


def _bind(name: str, thing: Any, old: Bound | None, owner: object) -> Bound:
    print_ = _print_of(thing)
    if old and old.print == print_ and old.is_as_bound():
        return old
    bound = Bound(name, thing, print_)
    if _dtensors.is_dtensor(thing):
        thing = _dtensors.shards_of(thing)
    elif type(thing) is not list:
        thing = [Shard(thing)]
    for box in thing:
        bound.add(box, owner)
    return bound


class Binding:
    """Of all of a state's arrays. `owner` stands for the state."""

    def __init__(self, arrays: dict[str, Bound], owner: object) -> None:
        self.arrays = arrays
        self._owner = owner
        boxes = [box for bound in arrays.values() for box in bound.boxes]
        guards = [
            _abi.Guard(ctypes.addressof(word), text(f'array "{name}"'))
            for name, bound in arrays.items()
            for word, _ in bound.words
        ]
        self._boxes = (_abi.Array * len(boxes))(*boxes)
        self._guards = (_abi.Guard * len(guards))(*guards)
        tensors = [tensor for bound in arrays.values() for tensor in bound.tensors]
        self._streams = _streams_of(tensors)

    def renewed(self, contents: Contents) -> Binding:
        """Itself, if nothing has changed."""
        arrays = {}
        for name, thing in contents.arrays.items():
            try:
                arrays[name] = _bind(name, thing, self.arrays.get(name), self._owner)
            except Exception as fault:
                raise as_error(fault, f'array "{name}"') from None
        same = list(map(id, arrays.values())) == list(map(id, self.arrays.values()))
        return self if same else Binding(arrays, self._owner)

    def released(self) -> Binding:
        """With only the boxes that the library allocated."""
        own = {name: list(bound.allocated.values()) for name, bound in self.arrays.items()}
        return self.renewed(Contents({name: boxes for name, boxes in own.items() if boxes}))

    def params(self, name: str, contents: Contents) -> _abi.StateParams:
        """It points into `contents`."""
        values = (_abi.Value * len(contents.values))()
        for native, (key, value) in zip(values, contents.values.items(), strict=True):
            native.name, native.bytes = text(key), len(value.data)
            native.data = ctypes.cast(ctypes.c_char_p(value.data), ctypes.c_void_p)
            native.per_rank, native.optional = value.per_rank, value.optional
        return struct(
            _abi.StateParams,
            name=text(name),
            arrays=self._boxes,
            count=len(self._boxes),
            values=values,
            value_count=len(values),
            guards=self._guards,
            guard_count=len(self._guards),
        )

    def _allocated(self) -> Iterator[tuple[int, Allocated]]:
        first = 0
        for bound in self.arrays.values():
            yield from ((first + place, box) for place, box in bound.allocated.items())
            first += len(bound.boxes)

    def check_new(self) -> None:
        boxes = [box for _, box in self._allocated()]
        if len(set(boxes)) < len(boxes):
            raise InvalidError("an Allocated is in it twice")

    def hand_out(self, state: ctypes.c_void_p) -> None:
        """Gives each Allocated its memory, once the state has been made."""
        for index, box in self._allocated():
            import numpy

            size = math.prod(box.extent) * box.itemsize
            box._owner, box._bytes = self._owner, numpy.empty(0, "u1")
            if size:
                memory = _tensors.Memory(c.state_at(state, index), size, on_gpu=False)
                release = weakref.finalize(memory, c.hold_release, c.pool_hold(state))
                release.atexit = False  # type: ignore[misc,unused-ignore]
                box._bytes = numpy.asarray(memory)

    def current_stream(self) -> Any:
        """One that stands for the work now queued on its tensors; None if there can be none."""
        return _streams.Current(self._streams).stream()


def _streams_of(tensors: list[_tensors.Tensor]) -> set[Callable[[], Any]]:
    """One source for each GPU, and one for pinned memory."""
    sources: dict[object, Callable[[], Any]] = {}
    for tensor in tensors:
        if isinstance(source := tensor.current_stream, partial):
            sources[source.func, source.args] = source
        elif None not in sources and _streams.for_host_memory(tensor.address) is not None:
            sources[None] = partial(_streams.for_host_memory, tensor.address)
    return set(sources.values())
