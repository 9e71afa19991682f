"""Keeps C handles from being freed under a call, and calls from being deaf to Ctrl-C."""

from __future__ import annotations

import ctypes
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from ._values import milliseconds
from .errors import InvalidError, PendingError

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

SLICE = 0.05  # seconds in C, between looks at signals and at whether a handle was closed
PATIENCE = 1.0  # of a close, for calls that are under way


class Handle:
    """`with handle as pointer` makes a call. Closing the worker's handle closes all the others."""

    def __init__(self, kind: str, free: Callable[[ctypes.c_void_p], object], root: Handle | None):
        self.kind = kind
        self.pointer = ctypes.c_void_p()
        self.root: Handle = root or self
        self._free = free
        self._change: threading.Condition = root._change if root else threading.Condition()
        self._kept: dict[Handle, object] = {}
        self._users = 0
        self._closed = False
        self._freed = False

    @property
    def closed(self) -> bool:
        return self._closed or self.root._closed

    @property
    def freed(self) -> bool:
        """Only then has C let go. A call that is under way keeps a closed handle from that."""
        return self._freed or self.root._freed

    def keep(self, memory: object) -> None:
        """Keeps alive what C may touch, until this handle or the worker's is freed."""
        self.root._kept[self] = memory

    def __enter__(self) -> ctypes.c_void_p:
        with self._change:
            if self.closed:
                raise InvalidError(
                    f"the {(self.root if self.root._closed else self).kind} is closed"
                )
            self._users += 1
            self.root._users += 1
        return self.pointer

    def __exit__(self, *_: object) -> None:
        self._leave()
        self.root._leave()

    def _leave(self) -> None:
        with self._change:
            self._users -= 1
            if self._users or not self._closed:
                return
        try:
            self._free(self.pointer)
        finally:  # a Ctrl-C that came meanwhile is raised as it returns
            with self._change:
                self._freed = True
                self.pointer = ctypes.c_void_p()
                self._change.notify_all()
                self._kept.clear()
                self.root._kept.pop(self, None)

    @contextmanager
    def pinned(self) -> Iterator[ctypes.c_void_p | None]:
        """For a call even if it is closed. None once it, or the worker's, is being freed."""
        with self._change:
            there = all(each._users or not each._closed for each in (self, self.root))
            self._users += there
            self.root._users += there
        try:
            yield self.pointer if there else None
        finally:
            if there:
                self.__exit__()

    def await_free(self, timeout: float | None = None) -> None:
        with self._change:
            self._change.wait_for(lambda: self.freed, timeout)

    def close(self) -> None:
        """The last call to leave frees it. If one blocks for long, that is after this returns."""
        with self.pinned() as pointer:
            if pointer is None or self._closed:
                return
            self._closed = True
        self.await_free(PATIENCE)


class Closing:
    """Closed at the end of a `with`."""

    _handle: Handle

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def in_slices(
    handle: Handle, wait: Callable[[ctypes.c_void_p, int], object], timeout: float | None, what: str
) -> None:
    """Repeats a wait of so many milliseconds until it is true. A timeout of None is no limit."""
    milliseconds(timeout)
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        left = max(deadline - time.monotonic(), 0)
        with handle as pointer:
            if wait(pointer, math.ceil(min(left, SLICE) * 1000)):
                return
        if left <= SLICE:
            raise PendingError(f"still waiting for {what} after {timeout} s")


def blocking(handle: Handle, call: Callable[[ctypes.c_void_p], T], *, here: bool = False) -> T:
    """Signals reach only the main thread, so that has another make the call. After Ctrl-C the call
    goes on, up to its deadline."""
    if here or threading.current_thread() is not threading.main_thread():
        with handle as pointer:
            return call(pointer)
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(blocking(handle, call))
        except BaseException as fault:
            result.set_exception(fault)

    threading.Thread(target=run, name="muster-call", daemon=True).start()
    return result.result()
