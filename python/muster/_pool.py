"""Pools, and lists of their blocks."""

from __future__ import annotations

import ctypes
import itertools
import math
import threading
import weakref
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from struct import Struct
from struct import error as PackError
from typing import Any

from . import _abi, _streams, _tensors
from ._handle import Closing, Handle
from ._library import c, check, library
from ._values import c_string, struct, text
from .errors import InvalidError

# Each axis's letter, and the fields of muster_pool_params for its extent and stride.
AXES = {
    "B": ("blocks", "block_stride"),
    "L": ("layers", "layer_stride"),
    "K": ("kv", "kv_stride"),
    "T": ("tokens", "token_stride"),
    "H": ("heads", "head_stride"),
}


@dataclass(frozen=True)
class Place:
    """Where a rank's layers and heads lie in the whole model. A total that is left out is the
    pool's own."""

    total_heads: int | None = None
    first_head: int = 0
    total_layers: int | None = None
    first_layer: int = 0


class Blocks:
    """Some blocks of a pool, ours or a peer's. `pool[ids]` is short for Blocks(pool.name, ids).

    A `count` without ids stands for that many of the blocks that a peer has offered."""

    _worker: Handle | None = None  # of the pool that has made them

    def __init__(
        self, pool: str, ids: Iterable[int] | None = None, *, count: int = 0, first_token: int = 0
    ):
        self.pool = pool
        self.first_token = first_token
        self.ids = None
        self.count = count
        if ids is not None:
            numbers = ids.tolist() if hasattr(ids, "tolist") else list(ids)
            if numbers and isinstance(numbers[0], bool):
                raise InvalidError(f'pool "{pool}": give ids of blocks, and not a mask')
            try:
                self.ids = array("Q", numbers)
            except OverflowError:
                raise InvalidError(f'pool "{pool}": a block id is negative, or huge') from None
            self.count = len(self.ids)
            if count not in (0, self.count):
                raise InvalidError(f'pool "{pool}": count is {count}, for {self.count} ids')

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        which = f"count={self.count}" if self.ids is None else list(self.ids)
        return f"Blocks({self.pool!r}, {which}, first_token={self.first_token})"

    def _as_struct(self) -> _abi.Blocks:
        ids = self.ids.buffer_info()[0] if self.ids else None
        count = self.count if self.ids is None else len(self.ids)
        return struct(
            _abi.Blocks, pool=text(self.pool), ids=ids, count=count, first_token=self.first_token
        )


_pack = Struct(f"PPNQ{ctypes.sizeof(_abi.Blocks) - _abi.Blocks.reserved.offset}x").pack


def pack_blocks(lists: Iterable[Blocks], names: list[bytes]) -> bytes:
    """An array of muster_blocks, in a fraction of the time that ctypes would take. It points into
    `lists`, and into the strings that this adds to `names`."""
    packed = []
    for each in lists:
        name, address = c_string(each.pool)
        names.append(name)
        ids, count = (0, each.count) if each.ids is None else each.ids.buffer_info()
        try:
            packed.append(_pack(address, ids, count, each.first_token))
        except PackError:
            each._as_struct()  # names the field that is wrong
            raise
    return b"".join(packed)


def axes_in(order: str) -> str:
    letters = "".join(letter for letter in order.upper() if letter not in " \t,[]()")
    letters = letters.removesuffix("D")
    if len(set(letters)) < len(letters) or not set(letters) <= set(AXES) or "B" not in letters:
        raise InvalidError(
            f'the order is "{order}": name B, and any of L, K, T and H, once each, '
            'outermost first, as in "LKBTHD"'
        )
    return letters


def whole_order(axes: str) -> bytes:
    return (axes + "".join(letter for letter in AXES if letter not in axes)).encode()


def _flatten(tensors: Any) -> tuple[list[int], list[Any]]:
    """The lengths of nested lists, and what is in them."""
    lengths, level = [], [tensors]
    while level and isinstance(level[0], list | tuple):
        lengths.append(len(level[0]))
        if any(not isinstance(each, list | tuple) or len(each) != lengths[-1] for each in level):
            raise InvalidError("the lists of tensors differ in length")
        level = [inner for each in level for inner in each]
    if not level:
        raise InvalidError("there are no tensors")
    return lengths, level


def _cell_bytes(tensor: _tensors.Tensor, axes: int) -> int:
    size = tensor.itemsize
    for extent, stride in reversed(list(zip(tensor.shape, tensor.strides, strict=True))[axes:]):
        if extent > 1 and stride != size:
            raise InvalidError(
                f"the dimensions after those of the order must be contiguous: {tensor}"
            )
        size *= extent
    return size


def _guards(tensors: list[_tensors.Tensor], lengths: list[int]) -> list[_abi.Guard]:
    guards = []
    for tensor, index in zip(tensors, itertools.product(*map(range, lengths)), strict=True):
        which = "".join(f"[{each}]" for each in index)
        name = (
            f"tensor {which} of shape {tensor.shape}"
            if which
            else f"its tensor of shape {tensor.shape}"
        )
        guards += [_abi.Guard(word, name.encode()) for word in tensor.anchor.words]
    return guards


def describe(tensors: Any, order: str) -> tuple[dict[str, Any], list[_tensors.Tensor]]:
    """The fields of muster_pool_params that the tensors tell."""
    axes = axes_in(order)
    lengths, sources = _flatten(tensors)
    first, *others = read = [_tensors.read(source) for source in sources]
    listed, within = axes[: len(lengths)], axes[len(lengths) :]
    if not set(listed) <= set("LK") or len(within) > len(first.shape) or not math.prod(first.shape):
        raise InvalidError(
            f'the order "{order}" does not fit lists of {lengths} tensors of shape '
            f"{first.shape}: its first letters name the lists, which can be only L or K, and no "
            "dimension may be empty"
        )
    for other in others:
        if other != first:
            raise InvalidError(f"a pool's tensors must be alike, but {first} is not like {other}")
    guards = _guards(read, lengths)
    fields: dict[str, Any] = {
        "tier": _abi.TIERS["device" if first.on_gpu else "host"],
        "dtype": text(first.dtype),
        "order": whole_order(axes),
        "head_bytes": _cell_bytes(first, len(within)),
        "bases": (ctypes.c_void_p * len(read))(*(each.address for each in read)),
        "base_count": len(read),
        "guards": (_abi.Guard * len(guards))(*guards),
        "guard_count": len(guards),
    }
    for axis, extent in zip(axes, (*lengths, *first.shape), strict=False):
        fields[AXES[axis][0]] = extent
    for axis, extent, stride in zip(within, first.shape, first.strides, strict=False):
        if extent > 1 and stride <= 0:
            raise InvalidError(f"axis {axis} has a stride of {stride}: it is reversed or broadcast")
        fields[AXES[axis][1]] = stride if extent > 1 else 0
    return fields, read


class Named(Closing):
    """A pool or a state: what a worker knows by name, and calls find there."""

    def __init__(self, worker: Handle, kind: str, name: str, pools: dict[str, Named]) -> None:
        self.name = name
        self._pools = pools
        self._current_stream: Callable[[], Any] | None = None
        self._lock = threading.Lock()
        self._destroyed: list[int] = []  # the status of each try
        self._handle = Handle(kind, lambda _: None, worker)

    def close(self) -> None:
        """BusyError while a request uses it. Afterwards no peer touches its memory."""
        if self._handle.inherited:
            return
        with self._lock:
            with self._handle.pinned() as pointer:
                if pointer is None:
                    self._handle.await_free()
                elif 0 not in self._destroyed:
                    # In one step, so that no Ctrl-C can have it destroyed twice.
                    self._destroyed.extend(map(library.muster_pool_destroy, [pointer]))
                    check(self._destroyed[-1])
            self._handle.close()
            if self._pools.get(self.name) is self:
                del self._pools[self.name]


class Pool(Named):
    """One rank's blocks of one cache. It lasts until it or its worker is closed."""

    def __init__(
        self,
        worker: Handle,
        name: str,
        params: _abi.PoolParams,
        axes: str,
        itemsize: int,
        tensors: list[_tensors.Tensor],
        pools: dict[str, Named],
    ) -> None:
        super().__init__(worker, "pool", name, pools)
        self.blocks: int = params.blocks
        self.dtype: str = params.dtype.decode()
        extents = (max(getattr(params, AXES[axis][0]), axis != "B") for axis in axes)
        self.shape: tuple[int, ...] = (*extents, params.head_bytes // itemsize)
        self._params = params
        self._current_stream = tensors[0].current_stream if tensors else None
        if tensors and self.blocks and not tensors[0].on_gpu:
            self._current_stream = partial(_streams.for_host_memory, tensors[0].address)

    def __getitem__(self, ids: int | slice | Iterable[int]) -> Blocks:
        if isinstance(ids, slice):
            ids = range(self.blocks)[ids]
        elif not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0:
            ids = [range(self.blocks)[ids]]  # type: ignore[index]
        blocks = Blocks(self.name, ids)
        blocks._worker = self._handle.root
        return blocks

    def __len__(self) -> int:
        return self.blocks

    def _memory(self, on_gpu: bool) -> _tensors.Memory:
        if self._params.base_count or self._params.path or not self.blocks:
            raise InvalidError(f'pool "{self.name}" has no memory that the library allocated')
        size = math.prod(self.shape[:-1]) * self._params.head_bytes
        with self._handle as pointer, self._lock:
            if 0 in self._destroyed:
                raise InvalidError("the pool is closed")
            address = c.pool_at(pointer, 0, 0, 0, 0, 0)
            memory = _tensors.Memory(address, size, on_gpu)
            release = weakref.finalize(memory, c.hold_release, c.pool_hold(pointer))
        release.atexit = False  # type: ignore[misc,unused-ignore]
        if not on_gpu:
            self._current_stream = partial(_streams.for_host_memory, address)
        return memory

    def numpy(self) -> Any:
        """The host memory that the library allocated, as an array of `shape`. It stays valid after
        the pool has gone. A dtype that NumPy lacks comes as unsigned integers."""
        import numpy

        if self._params.tier == _abi.TIERS["device"]:
            raise InvalidError(f'pool "{self.name}" is on a GPU: use torch()')
        size = self._params.head_bytes // self.shape[-1]
        dtype = self.dtype if self.dtype in numpy.sctypeDict else f"u{size}"
        return numpy.asarray(self._memory(False)).view(dtype).reshape(self.shape)

    def torch(self) -> Any:
        """The same as a tensor of PyTorch, on the CPU or the GPU."""
        import torch

        if self._params.tier == _abi.TIERS["device"]:
            device = torch.device("cuda", self._params.device)
            flat = torch.as_tensor(self._memory(True), device=device)
            self._current_stream = lambda: torch.cuda.current_stream(device)
        else:
            import numpy

            flat = torch.from_numpy(numpy.asarray(self._memory(False)))
        return flat.view(getattr(torch, self.dtype)).reshape(self.shape)
