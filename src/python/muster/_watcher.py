"""Sees to requests that nobody waits for: those with callbacks, and those that were dropped."""

import collections
import ctypes
import logging
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ._handle import Handle
from ._library import c
from .errors import InvalidError, Status

BATCH = 64

log = logging.getLogger("muster")


def has_finished(request: Handle) -> bool:
    with suppress(InvalidError), request as pointer:
        return bool(c.wait(pointer, 0) != Status.PENDING.value)
    return True


def _bury(request: Handle) -> None:
    with suppress(InvalidError), request as pointer:
        if Status(c.wait(pointer, 0)) not in (Status.OK, Status.CANCELED):
            cause = c.request_error(pointer).decode(errors="replace")
            log.warning("a request that nobody waited for has failed: %s", cause)
    request.close()


class Watcher:
    """Its thread starts with the first request to watch, and ends with the worker."""

    def __init__(self, worker: Handle) -> None:
        self.worker = worker
        # A finalizer can run anywhere, even inside the library, so all that it does is to append.
        self.dropped: collections.deque[tuple[Handle, bool]] = collections.deque()
        self._lock = threading.Lock()
        self._watched: dict[int | None, tuple[Handle, list[Callable[[], object]]]] = {}
        self._bell: int | None = None

    def sweep(self) -> None:
        with suppress(IndexError):
            while self.dropped:
                request, seen = self.dropped.popleft()
                if request.pointer:
                    self.watch(request, request.close if seen else partial(_bury, request))
                else:
                    request.close()

    def watch(self, request: Handle, callback: Callable[[], object]) -> None:
        """Calls back once the request has finished or is closed; at once if that is so."""
        with suppress(InvalidError), request as pointer, self._lock:
            if not has_finished(request):
                self._start()
                self._watched.setdefault(pointer.value, (request, []))[1].append(callback)
                c.request_queue(pointer)
                return
        callback()

    def close_request(self, request: Handle) -> None:
        with self._lock:
            _, callbacks = self._watched.pop(request.pointer.value, (request, []))
        request.close()
        self._call(callbacks)

    def stop(self) -> None:
        """Once the worker is closed."""
        with self._lock:
            if self._bell is not None:
                os.eventfd_write(self._bell, 1)

    def _start(self) -> None:
        if self._bell is None:
            self._bell = os.eventfd(0)
            fds = (os.dup(c.fd(self.worker.pointer)), self._bell)
            threading.Thread(target=self._run, args=fds, name="muster-watch", daemon=True).start()

    def _run(self, news: int, bell: int) -> None:
        fds, poller = (news, bell), select.poll()
        for fd in fds:
            poller.register(fd, select.POLLIN)
        finished = (ctypes.c_void_p * BATCH)()
        with suppress(InvalidError):
            while ready := poller.poll():
                if (bell, select.POLLIN) in ready:
                    os.eventfd_read(bell)  # a forked child that closes its copy rings it too
                with self.worker as pointer:
                    count = c.finished(pointer, finished, BATCH)
                self._dispatch(finished[:count])
        with self._lock:
            self._bell = None
            for fd in fds:
                os.close(fd)
        self._dispatch(list(self._watched))

    def _dispatch(self, addresses: list[int | None]) -> None:
        for address in addresses:
            with self._lock:
                # It may have been closed meanwhile, and its address be another's by now.
                if address not in self._watched or not has_finished(self._watched[address][0]):
                    continue
                _, callbacks = self._watched.pop(address)
            self._call(callbacks)

    @staticmethod
    def _call(callbacks: list[Callable[[], object]]) -> None:
        for callback in callbacks:
            try:
                callback()
            except Exception:
                log.exception("a request's callback has failed")
