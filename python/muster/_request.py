"""Operations in flight, and their results."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _abi
from ._handle import SLICE, in_slices
from ._library import PENDING, c
from ._streams import Current, address_of
from ._values import milliseconds, struct
from ._watcher import Watcher
from .errors import Error, InvalidError, Status, error_for

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._group import Options

T = TypeVar("T")

ALL_LAYERS = 2**32 - 1
SLICE_MS = round(SLICE * 1000)


@dataclass(frozen=True)
class Member:
    id: str
    data: Any
    rank: int | None
    previous_rank: int | None


def members_of(members: Any, count: int) -> list[Member]:
    return [
        Member(
            each.id.decode(),
            json.loads(each.data),
            *(rank if rank >= 0 else None for rank in (each.rank, each.previous_rank)),
        )
        for each in members[:count]
    ]


def barrier_members(request: ctypes.c_void_p) -> list[Member]:
    members = ctypes.POINTER(_abi.Member)()
    count = c.request_members(request, ctypes.byref(members))
    return members_of(members, count)


def _layer_count(layers: int) -> int:
    if layers < 0:
        raise InvalidError(f"layers is {layers}")
    return min(layers, ALL_LAYERS)


class Request(Generic[T]):
    """Wait for it, or await it. Dropping it, or a task that awaits it, never cancels it.

    The end of a `with` waits for it, or closes it if there was an exception."""

    _commit: Callable[[Request[Any], Options], Request[None]] | None = None

    def __init__(
        self,
        watcher: Watcher,
        result: Callable[[ctypes.c_void_p], T],
        counts: Sequence[int] = (),
        ranks: int = 0,
        current: Current | None = None,
    ) -> None:
        self._handle = watcher.create(self)
        self._watcher = watcher
        self._result = result
        self._counts = counts
        self._ranks = ranks
        self._current = current

    def done(self) -> bool:
        """Whether its blocks on this rank are the caller's again."""
        if finished := self._handle.has_finished():
            self._handle.settle()
        return finished

    def _settle_unasked(self) -> None:
        """After a Ctrl-C, no one may look at it again. What it brings must then be taken up as it
        lands, and not at the state's next call, over all that has happened since."""
        if self._handle.settlers:
            self._watcher.watch(self._handle, self._handle.settle)

    def exception(self, timeout: float | None = None) -> Error | None:
        """Waits, and returns its failure. Raises PendingError if the time runs out first."""
        try:
            return self._await_failure(timeout)
        except BaseException as fault:
            if not isinstance(fault, Error):
                self._settle_unasked()
            raise

    def _await_failure(self, timeout: float | None) -> Error | None:
        try:
            in_slices(
                self._handle, lambda at, ms: c.wait(at, ms) != PENDING, timeout, "the request"
            )
        except InvalidError:
            if self._handle.closed:
                self.close()  # or the caller would take this for its end too soon
            raise
        self._handle.seen = self._handle.finished = True
        with self._handle as pointer:
            status = c.wait(pointer, 0)
            cause = c.request_error(pointer).decode(errors="replace")
        self._handle.settle()
        return error_for(status, cause) if status else self._handle.fault

    def wait(self, timeout: float | None = None) -> T:
        """Waits, and raises its failure; or PendingError if the time runs out first."""
        handle = self._handle
        if timeout is None and not handle.settlers and not handle.fault:
            try:  # Most requests are OK within one slice, and need only this one call.
                with handle as pointer:
                    if not c.wait(pointer, SLICE_MS):
                        handle.seen = handle.finished = True
                        return self._result(pointer)
            except InvalidError:
                if not handle.closed:
                    raise
        if failure := self.exception(timeout):
            raise failure
        with self._handle as pointer:
            return self._result(pointer)

    def wait_copied(self, timeout: float | None = None) -> None:
        """Until a save has copied this rank's states, so that they may change. Raises the request's
        failure if it never does. Whether the checkpoint is written is for wait() to tell."""
        seen = [Status.PENDING]

        def wait(pointer: ctypes.c_void_p, ms: int) -> bool:
            seen[0] = Status(c.wait_copied(pointer, ms))
            return seen[0] is not Status.PENDING

        in_slices(self._handle, wait, timeout, "the copy")
        if seen[0] is not Status.OK:
            self.wait(timeout)

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Runs on a thread of the package's or on one that closes it; at once if it is done."""

        def settle_and_call() -> None:
            self._handle.settle()
            callback(self)

        self._watcher.watch(self._handle, settle_and_call)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        finished: Future[None] = Future()
        finished.set_running_or_notify_cancel()
        self._watcher.watch(self._handle, lambda: finished.set_result(None))
        yield from asyncio.wrap_future(finished)
        return self.wait()

    def commit(self, **options: Unpack[Options]) -> Request[None]:
        """Collective. Switches in what this transfer with `atomic=True` brings, once it is OK."""
        if self._commit is None:
            raise InvalidError("only a copy or an onboard of states with atomic=True is committed")
        return self._commit(self, options)

    def left_per_rank(self) -> bool:
        """Waits. Whether it was OK, but has left a PerRank of this rank as it was."""
        self.exception()
        with self._handle as pointer:
            return bool(c.request_left_per_rank(pointer))

    def cancel(self) -> None:
        """On all ranks, unless the verdict is on its way. Then wait as usual."""
        with self._handle as pointer:
            c.cancel(pointer)
        self._handle.seen = True

    def extend(self, timeout: float) -> None:
        """Sets this rank's deadline, from now."""
        with self._handle as pointer:
            c.extend(pointer, milliseconds(timeout))

    def close(self) -> None:
        """Cancels it if need be, and returns once this rank's blocks are the caller's again."""
        self._watcher.close_request(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if not failure:
                self.wait()
        finally:
            if not self.done():
                self.close()

    # The next four wait, but do not raise the request's failure. `which` counts the call's moves,
    # or its lists of blocks or keys.

    def prefix(self, which: int = 0) -> int:
        """How many leading items are good on every rank."""
        self.exception()
        with self._handle as pointer:
            return int(c.request_prefix(pointer, range(len(self._counts))[which]))

    def items(self, which: int = 0) -> list[Status]:
        """The status of each destination block, or key."""
        return [Status(status) for status in self._each_item(c.request_item, which)]

    def item_bytes(self, which: int = 0) -> list[int]:
        """The size of this rank's part of each key; 0 if that is not good."""
        return self._each_item(c.request_item_bytes, which)

    def ranks(self) -> list[Status]:
        """How each rank's own part went."""
        self.exception()
        with self._handle as pointer:
            return [Status(c.request_rank(pointer, rank)) for rank in range(self._ranks)]

    def _each_item(self, call: Callable[..., int], which: int) -> list[int]:
        which = range(len(self._counts))[which]
        self.exception()
        with self._handle as pointer:
            return [call(pointer, which, index) for index in range(self._counts[which])]

    def layers_ready(self, layers: int, *, stream: Any = None) -> None:
        """For `layered=True`: so many of this rank's layers may be read, after the work that is now
        on `stream`, or else on the request's and the current one."""
        if stream is None and self._current:
            stream = self._current.stream()
        options = struct(_abi.Options)
        if stream is not None:
            options.flags, options.cuda_stream = _abi.Flag.STREAM, address_of(stream)
        with self._handle as pointer:
            c.layers_ready(pointer, _layer_count(layers), ctypes.byref(options))

    def layers_wait(self, layers: int, timeout: float | None = None) -> None:
        """Until so many have landed. The verdict still decides whether the bytes are good."""

        def wait(pointer: ctypes.c_void_p, ms: int) -> object:
            options = struct(_abi.Options, timeout_ms=max(ms, 1))
            return c.layers_wait(pointer, _layer_count(layers), ctypes.byref(options))

        in_slices(self._handle, wait, timeout, f"{layers} layers")
