"""Sees to requests that nobody waits for: those with callbacks, and those that were dropped."""

import collections
import ctypes
import logging
import os
import select
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ._handle import SLICE, Handle
from ._library import PENDING, c
from .errors import Error, InvalidError, Status

BATCH = 64

log = logging.getLogger("muster")


class Owner(weakref.ref[object]):
    """Refers to a Request, and outlives it."""

    handle: "RequestHandle"


class RequestHandle(Handle):
    seen = False  # its result has been looked at, or it was canceled
    finished = False
    owner: Owner | None = None
    # Of the states that it writes, or that a request which it follows does: see _state.py.
    settlers: tuple[Callable[[], object], ...] = ()
    follower: "RequestHandle | None" = None  # the last that has taken those over
    fault: Error | None = None  # it was OK, but a state could not take up what it brought

    def has_finished(self) -> bool:
        with self.pinned() as pointer:
            if pointer is not None and c.wait(pointer, 0) != PENDING:
                self.finished = True
        return self.finished or self.freed

    def settle(self) -> None:
        """Comes before the caller learns that it has finished."""
        for settler in self.settlers:
            settler()
        self.settlers = ()

    @property
    def dropped(self) -> bool:
        """So that no one can learn of its end, by itself or by one that came after it."""
        each: RequestHandle | None = self
        while each and (each.owner is None or each.owner() is None):
            each = each.follower
        return each is None

    def follow(self, before: "RequestHandle") -> None:
        """To learn that this one is OK is to learn that of `before`."""

        def inherit_fault() -> None:
            self.fault = self.fault or before.fault

        if before.settlers or before.fault:
            self.settlers = (*before.settlers, inherit_fault)
            before.follower = self

    def close(self) -> None:
        """Returns once it has finished. The call that keeps it from being freed may never leave:
        a signal's handler runs within one. So it is canceled as well."""
        if self.settlers and self.has_finished():
            self.settle()
        super().close()
        while not self.has_finished():
            with self.pinned() as pointer:
                if pointer is not None:
                    c.cancel(pointer)
            self.await_free(SLICE)


def _log_failure(request: Handle) -> None:
    with suppress(InvalidError), request as pointer:
        if Status(c.wait(pointer, 0)) not in (Status.OK, Status.PENDING, Status.CANCELED):
            cause = c.request_error(pointer).decode(errors="replace")
            log.warning("a request that nobody waited for has failed: %s", cause)


class Watcher:
    """Its thread starts with the first request to watch, and ends with the worker."""

    def __init__(self, worker: Handle) -> None:
        self.worker = worker
        self._dropped: collections.deque[Owner] = collections.deque()
        self._lock = threading.Lock()
        self._open: dict[RequestHandle, None] = {}  # oldest first
        self._watched: dict[RequestHandle, list[Callable[[], object]]] = {}
        self._by_address = weakref.WeakValueDictionary[int | None, RequestHandle]()
        self._bell: int | None = None
        self._started = False
        self._one_thread = threading.Lock()

    def create(self, request: object) -> RequestHandle:
        """A request can be dropped anywhere, even inside the library. So its finalizer only
        appends; and it runs no Python code, in which a Ctrl-C would be lost."""
        if self._dropped and not self.worker.inherited:
            self._sweep()
        handle = RequestHandle("request", c.request_free, self.worker)
        owner = handle.owner = Owner(request, self._dropped.append)
        owner.handle = handle
        return handle

    def adopt(self, request: RequestHandle) -> None:
        """Once the call that makes it has returned."""
        self._open[request] = None

    def _take_dropped(self) -> RequestHandle | None:
        try:
            return self._dropped.popleft().handle
        except IndexError:
            return None

    def _sweep(self) -> None:
        while self._dropped and (request := self._take_dropped()):
            # The usual request was waited for, and nothing is left to do for it.
            done = request.finished and request.seen and not request.settlers
            if done and request not in self._watched and request.try_close():
                request.owner = None
                self._open.pop(request, None)
            elif request.pointer:
                self.watch(request, partial(self._bury, request))
            else:
                self.close_request(request)

    def _bury(self, request: RequestHandle) -> None:
        if not request.seen:
            _log_failure(request)
        self.close_request(request)

    def watch(self, request: RequestHandle, callback: Callable[[], object]) -> None:
        """Calls back once the request has finished; at once if that is so."""
        if request.inherited:
            callback()
            return
        with request.pinned() as pointer, self._lock:
            if not (finished := request.has_finished()):
                if pointer is not None and not request.closed:
                    self._start()
                    self._by_address[pointer.value] = request
                    c.request_queue(pointer)
                self._watched.setdefault(request, []).append(callback)
        if finished:
            callback()
        elif request.closed:
            self.close_request(request)

    def close_request(self, request: RequestHandle) -> None:
        if request.inherited:
            return
        try:
            request.close()
            request.owner = None
            self._open.pop(request, None)
        finally:
            self._dispatch(request)

    def close_worker(self) -> None:
        """A call that blocks puts off the worker's end, but not that of its requests."""
        while request := self._take_dropped():
            if request.pointer and not request.seen:
                _log_failure(request)
        self.worker.close()
        with self._lock:
            if self._bell is not None:
                os.eventfd_write(self._bell, 1)
        for request in reversed(self._open.copy()):
            self.close_request(request)

    def _start(self) -> None:
        if self._bell is None:
            self._news, self._bell = os.dup(c.fd(self.worker.pointer)), os.eventfd(0)
        if not self._started:
            fds = (self._news, self._bell)
            threading.Thread(target=self._run, args=fds, name="muster-watch", daemon=True).start()
            self._started = True

    def _run(self, news: int, bell: int) -> None:
        if not self._one_thread.acquire(blocking=False):  # a Ctrl-C made _start try twice
            return
        fds, poller = (news, bell), select.poll()
        for fd in fds:
            poller.register(fd, select.POLLIN)
        finished = (ctypes.c_void_p * BATCH)()
        with suppress(InvalidError):
            while ready := poller.poll():
                if (bell, select.POLLIN) in ready:
                    break
                with self.worker as pointer:
                    count = c.finished(pointer, finished, BATCH)
                for address in finished[:count]:
                    # It may have been closed meanwhile, and its address be another's by now.
                    if request := self._by_address.get(address):
                        self._dispatch(request)
        with self._lock:
            self._bell = None
            for fd in fds:
                os.close(fd)

    def _dispatch(self, request: RequestHandle) -> None:
        if not request.has_finished():
            return
        with self._lock:
            callbacks = self._watched.pop(request, [])
        for callback in callbacks:
            try:
                callback()
            except Exception:
                log.exception("a request's callback has failed")
