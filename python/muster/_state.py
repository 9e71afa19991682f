"""A state, and the two steps round every call on one: refresh() before it, and settle() after.

A call takes those steps through refresh() and expect() of _state_calls."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import _abi, _dtensors, _exact, _reader
from ._binding import Binding
from ._contents import Contents, Description, about
from ._handle import Handle
from ._library import c
from ._pool import Blocks, Named
from ._watcher import RequestHandle, log
from .errors import BusyError, Error, InvalidError, Status

Describe = Callable[[], Description]


def _note_writes(contents: Contents) -> None:
    """Autograd must refuse a backward through the old weights, and autocast forget its casts."""
    torch = sys.modules.get("torch")
    if torch:
        things = [
            each
            for thing in contents.arrays.values()
            for each in (thing if type(thing) is list else [thing])
        ]
        for thing in things:
            tensor = getattr(thing, "tensor", thing)
            if isinstance(tensor, torch.Tensor) and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
        torch.clear_autocast_cache()


def _without_grad(call: Callable[[], None]) -> None:
    """A Ctrl-C within torch.no_grad()'s own lines would leave autograd off. It can cut short only
    one of the two restores."""
    torch = sys.modules.get("torch")
    if not torch:
        return call()
    enabled = torch.is_grad_enabled()
    try:
        try:
            torch.set_grad_enabled(False)
            return call()
        finally:
            torch.set_grad_enabled(enabled)
    finally:
        torch.set_grad_enabled(enabled)


class State(Named, Blocks):
    """A named set of arrays and values, which moves whole. It lasts until it or its worker is
    closed, and keeps the tensors that it last saw until its next call."""

    def __init__(self, worker: Handle, name: str, thing: Any, pools: dict[str, Named]) -> None:
        Named.__init__(self, worker, "state", name, pools)
        Blocks.__init__(self, name)
        self.thing = thing
        self._busy = threading.RLock()
        self._contents = Contents()
        self._binding = Binding({}, owner=object())
        self._writers: list[RequestHandle] = []  # that have not been seen to finish
        self._landed: list[RequestHandle] = []  # those that were OK, until they are applied
        self._left_per_rank = True  # by all of those

    def __repr__(self) -> str:
        return f"<State {self.name!r}>"

    def __len__(self) -> int:
        return 1  # item

    def close(self) -> None:
        """BusyError while a request uses it."""
        if not self._handle.inherited:
            self._settle()
            super().close()
            self._keep(Contents(), Binding({}, owner=object()))
            self.thing = None

    def release(self) -> None:
        """Lets go of the caller's tensors until the next call, so that model.to("cpu") frees their
        memory at once. That call describes the state anew. BusyError while a request uses it."""
        self._settle()
        with self._handle, self._busy:
            if self._writers:
                raise BusyError(f'state "{self.name}": an unfinished request writes it')
            self._rebind(Contents(), self._binding.released())

    # ---- Before a call ----

    def _others(self) -> Iterator[Any]:
        for each in list(self._pools.values()):
            if isinstance(each, State) and each is not self:
                yield each.thing

    def _read(
        self, describe: Describe | None = None, cast: bool = False
    ) -> tuple[Contents, Binding]:
        with about(f'state "{self.name}"'):
            contents = _reader.read(self.thing, self._others(), describe, cast)
            return contents, self._binding.renewed(contents)

    def _keep(self, contents: Contents, binding: Binding) -> None:
        self._contents, self._binding = contents, binding
        self._current_stream = binding.current_stream
        if not self._handle.freed:
            self._handle.keep([binding])

    def _create(self, worker: ctypes.c_void_p, contents: Contents, binding: Binding) -> None:
        with about(f'state "{self.name}"'):
            binding.check_new()
        params = binding.params(self.name, contents)
        c.state_create(worker, ctypes.byref(params), ctypes.byref(self._handle.pointer))
        self._keep(contents, binding)
        self._pools[self.name] = self
        binding.hand_out(self._handle.pointer)

    def _rebind(self, contents: Contents, binding: Binding) -> None:
        params = binding.params(self.name, contents)
        with self._handle as pointer, self._lock:
            if 0 in self._destroyed:
                raise InvalidError("the state is closed")
            kept = self._handle.root._kept[self._handle]
            assert isinstance(kept, list)
            kept.append(binding)  # a Ctrl-C may leave C with either
            try:
                c.state_rebind(pointer, ctypes.byref(params))
            except Error:
                kept.pop()
                raise
            self._keep(contents, binding)

    def _refresh(self, describe: Describe | None = None, cast: bool = False) -> None:
        """Binds what the caller's objects hold now. If the state is to be written, `describe` tells
        what the source has, should an optimizer need to know.

        While a request is writing it, the caller's objects are behind, so it stays as it is."""
        self._settle()
        with self._handle, self._busy:
            if not self._writers:
                self._rebind(*self._read(describe, cast))
            elif describe and self._is_behind_for_optimizer():
                raise BusyError(
                    f'state "{self.name}": an unfinished request writes its optimizer: wait for '
                    "that, or pass it as `after`"
                )

    def _is_behind_for_optimizer(self) -> bool:
        """An optimizer's entries for the next write can be bound only once the last has ended."""
        return bool(self._writers and self._contents.optimizers)

    def _describe(self) -> Description:
        """This rank's part of what an optimizer would ask, as last refreshed."""
        arrays = []
        for name, thing in self._contents.arrays.items():
            if _dtensors.is_dtensor(thing):
                dtype = str(thing.dtype).removeprefix("torch.")
                arrays.append({"name": name, "dtype": dtype, "shape": list(thing.shape)})
            elif boxes := self._binding.arrays[name].boxes:
                dtype, shape = boxes[0].dtype.decode(), boxes[0].shape[: boxes[0].dims]
                arrays.append({"name": name, "dtype": dtype, "shape": shape})
        return {"arrays": arrays, "values": [{"name": name} for name in self._contents.values]}

    def _has_optimizer(self) -> bool:
        """Now; or when it could last be read."""
        try:
            return _reader.has_optimizer(self.thing)
        except Exception:
            return bool(self._contents.optimizers)

    # ---- After a call ----

    def _expect(self, writer: RequestHandle) -> None:
        with self._busy:
            if writer not in self._writers:
                self._writers.append(writer)

    def _has_ended(self, writer: RequestHandle) -> bool:
        with writer.pinned() as pointer:
            if pointer is None:
                return writer.freed
            status = Status(c.wait(pointer, 0))
            if status is Status.OK and writer not in self._landed:
                self._left_per_rank &= c.request_left_per_rank(pointer)
                self._landed.append(writer)
            return status is not Status.PENDING

    def _settle(self) -> None:
        """Hands what has landed to the caller's objects, once no request is writing more. Any
        thread may call it, at any time. A failure becomes that of the requests concerned."""
        if self._handle.inherited:
            return
        with self._busy:
            self._writers = [each for each in self._writers if not self._has_ended(each)]
            if self._writers or not self._landed:
                return
            try:
                with about(f'state "{self.name}" has its bytes, but cannot take them up'):
                    _without_grad(self._apply)
            except Error as fault:
                for writer in self._landed:
                    writer.fault = fault
                if self._is_unasked():
                    log.warning("a request that nobody waited for has failed: %s", fault)
            self._landed, self._left_per_rank = [], True

    def _landed_values(self) -> list[bytes]:
        values, count = ctypes.POINTER(_abi.Value)(), ctypes.c_size_t()
        with self._handle as pointer:
            c.state_values(pointer, ctypes.byref(values), ctypes.byref(count))
            return [ctypes.string_at(each.data, each.bytes) for each in values[: count.value]]

    def _is_unasked(self) -> bool:
        return all(writer.dropped for writer in self._landed)

    def _changed_values(self) -> dict[str, bytes]:
        """What a dropped request has brought may be taken up long after it landed. Values that the
        caller has set by then are the newer ones."""
        if not self._is_unasked():
            return {}
        now, then = _reader.read(self.thing, self._others()).values, self._contents.values
        changed = (name for name in now if name in then and then[name].is_own)
        return {name: now[name].data for name in changed if now[name].data != then[name].data}

    def _apply(self) -> None:
        contents = self._contents
        _note_writes(contents)
        for check in contents.checks:
            check()
        changed = self._changed_values()
        for (name, value), data in zip(contents.values.items(), self._landed_values(), strict=True):
            if not (value.per_rank and self._left_per_rank and data == value.data):
                with about(f'value "{name}"'):
                    value.set(_exact.decode(changed.get(name, data)))
        for load in contents.loads:
            load()
