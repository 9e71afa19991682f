"""Ranks that do each operation together."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from . import _abi, _checkpoints, _mpi_calls, _snapshots, _state_calls
from ._handle import Closing, Handle, blocking, in_slices
from ._keys import Key, pack_keys
from ._launchers import over_mpi
from ._library import c
from ._pool import Blocks, Named, Pool, pack_blocks
from ._request import Request
from ._state import State
from ._store import Store
from ._streams import DEFAULT, Current, address_of
from ._values import fetch_text, milliseconds, only_timeout, set_fields, text
from ._watcher import Watcher
from .errors import Error, InvalidError, PendingError

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

Move = tuple[Blocks, Blocks]
Keyed = tuple[Iterable[Key], Blocks | Pool]


class Options(TypedDict, total=False):
    """Those of muster_options. One that makes no sense for a call fails its request."""

    timeout: float | None
    after: Request[Any] | None
    layers: range | None
    ticket: str | None
    peer_rank: int | None
    stream: Any
    per_rank: bool
    verify: bool
    layered: bool
    writable: bool
    more: bool
    partial: bool
    cast: bool
    atomic: bool
    readers: int | None
    refusal: Error | None


SWITCHES = {
    name: _abi.Flag[name.upper()].value
    for name in ("per_rank", "verify", "layered", "writable", "more", "partial", "cast", "atomic")
}
OPTIONS_SIZE = ctypes.sizeof(_abi.Options)
NO_OPTIONS = ctypes.byref(_abi.Options(OPTIONS_SIZE))


def _set_option(native: _abi.Options, name: str, value: Any) -> None:
    if name == "ticket":
        native.ticket = text(value)
    elif name == "timeout":
        native.timeout_ms = milliseconds(value)
    elif name in SWITCHES:
        native.flags |= SWITCHES[name] if value else 0
    elif name not in Options.__optional_keys__:
        raise TypeError(f"no option {name!r}: there are {', '.join(Options.__annotations__)}")
    elif value is None:
        pass
    elif name == "layers":
        if not isinstance(value, range) or not value or value.step != 1:
            raise InvalidError(f"layers is {value}: give a range with some in it, like range(4, 8)")
        set_fields(native, first_layer=value.start, layers=len(value))
    elif name == "peer_rank":
        set_fields(native, flags=native.flags | _abi.Flag.PEER_RANK, peer_rank=value)
    elif name == "stream":
        set_fields(native, flags=native.flags | _abi.Flag.STREAM, cuda_stream=address_of(value))
    elif name == "readers":
        set_fields(native, readers=value)
    elif name == "refusal":
        set_fields(native, refusal=value.status.value, reason=str(value).encode(errors="replace"))


def _as_struct(options: Options) -> _abi.Options:
    native = _abi.Options(OPTIONS_SIZE)
    for name, value in options.items():
        _set_option(native, name, value)
    return native


def _sides(moves: Sequence[Move | Blocks], options: Options, ours_first: bool) -> list[Blocks]:
    """Each move's source, and then its destination."""
    sides: list[Blocks] = []
    alone: list[str] = []
    for move in moves:
        if isinstance(move, Blocks):
            if not options.get("ticket") or move.pool in alone:
                raise InvalidError("write each move as one pair: (source, destination)")
            alone.append(move.pool)
            offered = Blocks(move.pool, count=_abi.AS_NEEDED, first_token=move.first_token)
            move = (move, offered) if ours_first else (offered, move)
        source, target = move
        sides += source, target
    return sides


def _nothing(_: ctypes.c_void_p) -> None:
    return None


class Group(Closing):
    """Every rank makes the same calls in the same order, but for those that say they are local."""

    def __init__(self, handle: Handle, name: str, watcher: Watcher, pools: Mapping[str, Named]):
        self._handle = handle
        self._watcher = watcher
        self._pools = pools
        self._driven = False
        self._connects: dict[str, Handle] = {}  # the last request for each peer
        self.name = name
        with handle as pointer:
            self.rank: int = c.group_rank(pointer)
            self.size: int = c.group_size(pointer)

    def _submit(
        self,
        call: Callable[..., object],
        arguments: Sequence[object],
        options: Options,
        result: Callable[[ctypes.c_void_p], T],
        counts: Sequence[int] = (),
        ours: Iterable[Blocks] | None = None,
        written: Sequence[State] = (),
    ) -> Request[T]:
        """A transfer leaves the CPU's caches cold, so each line here costs the next one dearly."""
        current = None if ours is None else self._current(ours, options)
        if current and (stream := current.stream()) is not None:
            options = {**options, "stream": stream}
        native = _as_struct(options) if options else None
        request = Request(self._watcher, result, counts, self.size, current)
        handle, out = request._handle, ctypes.byref(request._handle.pointer)
        if result is not _nothing:
            handle.keep(result)
        if written and options.get("refusal"):
            written = ()
        try:
            with self._handle as pointer:
                if native is None:
                    call(pointer, *arguments, NO_OPTIONS, out)
                elif after := options.get("after"):
                    handle.follow(after._handle)
                    with after._handle as native.after:
                        call(pointer, *arguments, ctypes.byref(native), out)
                else:
                    call(pointer, *arguments, ctypes.byref(native), out)
                self._watcher.adopt(handle)
            if written:
                _state_calls.expect(request, written)
        except BaseException:  # after a Ctrl-C, the operation may be under way all the same
            if written and handle.pointer:
                _state_calls.expect(request, written)
                request._settle_unasked()
            raise
        return request

    def _current(self, ours: Iterable[Blocks], options: Options) -> Current | None:
        """Work on a GPU's tensors goes behind the current stream, as PyTorch's own does. Blocks
        must be this worker's, since the call goes by their pool's name."""
        sources, worker = set(), self._handle.root
        for blocks in ours:
            if blocks._worker is not None and blocks._worker is not worker:
                raise InvalidError(f'"{blocks.pool}" belongs to another worker than the group')
            pool = self._pools.get(blocks.pool)
            if pool is not None and pool._current_stream:
                sources.add(pool._current_stream)
        if "stream" in options:
            return None
        if self._driven:  # of the other ranks' streams, a driver can name only the default
            return Current({lambda: DEFAULT})
        return Current(sources) if sources else None

    def _transfer(
        self,
        call: Callable[..., object],
        peer: tuple[bytes | None, ...],
        sides: list[Blocks],
        ours: Iterable[Blocks],
        options: Options,
        written: Sequence[State],
    ) -> Request[None]:
        names: list[bytes] = []
        counts = []
        for target in range(1, len(sides), 2):
            count = sides[target].count
            counts.append(sides[target - 1].count if count == _abi.AS_NEEDED else count)
        arguments = (*peer, pack_blocks(sides, names), len(counts))
        return self._submit(call, arguments, options, _nothing, counts, ours, written)

    # These four take states by their names alone, and `written` are those that will take up what
    # lands. The public calls leave that to _state_calls.

    def _copy(
        self, moves: Sequence[Move | Blocks], options: Options, written: Sequence[State] = ()
    ) -> Request[None]:
        sides = _sides(moves, {}, ours_first=True)
        return self._transfer(c.copy, (), sides, sides, options, written)

    def _onboard(
        self,
        peer: str,
        moves: Sequence[Move | Blocks],
        options: Options,
        written: Sequence[State] = (),
    ) -> Request[None]:
        sides = _sides(moves, options, ours_first=False)
        return self._transfer(c.onboard, (text(peer),), sides, sides[1::2], options, written)

    def _offload(
        self,
        peer: str,
        moves: Sequence[Move | Blocks],
        options: Options,
        written: Sequence[State] = (),
    ) -> Request[None]:
        sides = _sides(moves, options, ours_first=True)
        return self._transfer(c.offload, (text(peer),), sides, sides[::2], options, written)

    def _offer(
        self, ticket: str, blocks: Sequence[Blocks], options: Options, written: Sequence[State] = ()
    ) -> Request[None]:
        names: list[bytes] = []
        arguments = text(ticket), pack_blocks(blocks, names), len(blocks)
        counts = [each.count for each in blocks]
        return self._submit(c.offer, arguments, options, _nothing, counts, blocks, written)

    def copy(self, *moves: Move, **options: Unpack[Options]) -> Request[None]:
        """Each move is (source, destination), in each rank's own pools or states."""
        if _state_calls.has_states(self, moves):
            return _state_calls.copy(self, moves, options)
        return self._copy(moves, options)

    def onboard(
        self, peer: str, *moves: Move | Blocks, **options: Unpack[Options]
    ) -> Request[None]:
        """From the peer's blocks to ours. With a ticket, a move may be just ours: it then takes as
        many of those offered as fill it, from the peer's pool of the same name."""
        if _state_calls.has_states(self, moves):
            return _state_calls.onboard(self, peer, moves, options)
        return self._onboard(peer, moves, options)

    def offload(
        self, peer: str, *moves: Move | Blocks, **options: Unpack[Options]
    ) -> Request[None]:
        """From our blocks to the peer's. With a ticket, a move may be just ours: it then fills as
        many of those offered as it needs, and the request's items are ours."""
        if _state_calls.has_states(self, moves):
            return _state_calls.offload(self, peer, moves, options)
        return self._offload(peer, moves, options)

    def offer(self, ticket: str, /, *blocks: Blocks, **options: Unpack[Options]) -> Request[None]:
        """Lends blocks to the transfer that brings the ticket. They are free again when it ends."""
        if _state_calls.has_states(self, blocks):
            return _state_calls.offer(self, ticket, blocks, options)
        return self._offer(ticket, blocks, options)

    def _check_own(self, given: object) -> None:
        """Calls go by names, which another store or pool may have: elsewhere, or after a close."""
        if isinstance(given, Store | Pool):
            if given._handle.root is not self._handle.root:
                raise InvalidError(f'"{given.name}" belongs to another worker than the group')
            if given._handle._closed:
                raise InvalidError(f'the {given._handle.kind} "{given.name}" is closed')

    def _on_store(
        self,
        call: Callable[..., object],
        store: Store | str,
        lists: Sequence[Keyed],
        options: Options,
    ) -> Request[None]:
        for given in (store, *(where for _, where in lists)):
            self._check_own(given)
        keys = [pack_keys(its) for its, _ in lists]
        items, native = [], (_abi.Keyed * len(lists))()
        for packed, (_, where), keyed in zip(keys, lists, native, strict=True):
            count = len(packed) // 16
            blocks = Blocks(where.name, count=count) if isinstance(where, Pool) else where
            if blocks.count != count:
                raise InvalidError(f'pool "{blocks.pool}": {count} keys for {blocks.count} blocks')
            keyed.keys, keyed.blocks = packed, blocks._as_struct()
            items.append(blocks)
        ours = items if call in (c.put, c.get) else None
        name = store if isinstance(store, str) else store.name
        counts = [each.count for each in items]
        return self._submit(call, (text(name), native, len(lists)), options, _nothing, counts, ours)

    def put(self, store: Store | str, *lists: Keyed, **options: Unpack[Options]) -> Request[None]:
        """Each list is (keys, blocks)."""
        return self._on_store(c.put, store, lists, options)

    def get(self, store: Store | str, *lists: Keyed, **options: Unpack[Options]) -> Request[None]:
        """An absent key fails the request, but the others load: see its prefix() and items()."""
        return self._on_store(c.get, store, lists, options)

    def has(self, store: Store | str, *lists: Keyed, **options: Unpack[Options]) -> Request[None]:
        """Each list is (keys, pool). The answer is in the request's prefix() and items()."""
        return self._on_store(c.has, store, lists, options)

    def remove(
        self, store: Store | str, *lists: Keyed, **options: Unpack[Options]
    ) -> Request[None]:
        return self._on_store(c.remove, store, lists, options)

    def snapshot(
        self,
        states: _checkpoints.States,
        copies: int = 2,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Request[None]:
        """Keeps `copies` of a state, or of a list of them, in the ranks' memory, and `data` with
        them. Do not write the states until it has finished."""
        return _snapshots.take(self, states, copies, data, options)

    def recover(self, states: _checkpoints.States, **options: Unpack[Options]) -> Request[Any]:
        """Fills the states from the newest snapshot that the members can cover. The result is its
        `data`. The call blocks until all ranks have made it, to learn what the snapshot holds."""
        return _snapshots.recover(self, states, options)

    def snapshots(self, state: State | str, timeout: float | None = None) -> list[dict[str, Any]]:
        """Blocks, and lists the members' snapshots of a state, the newest first."""
        return _snapshots.info(self, state, timeout)

    def save(
        self,
        store: Store | str,
        name: str,
        states: _checkpoints.States,
        data: Any = None,
        **options: Unpack[Options],
    ) -> Request[None]:
        """Saves a checkpoint, with rank 0's `data`. Leave the states alone until wait_copied()."""
        return _checkpoints.save(self, store, name, states, data, options)

    def load(
        self,
        store: Store | str,
        name: str | None,
        states: _checkpoints.States,
        **options: Unpack[Options],
    ) -> Request[Any]:
        """From a checkpoint, or a folder of safetensors; None is the newest. It gives the data."""
        return _checkpoints.load(self, store, name, states, options)

    def allgather(self, mine: bytes, **options: Unpack[Options]) -> Request[list[bytes]]:
        """Every rank's bytes, which must be of one length."""
        mine = memoryview(mine).tobytes()
        size, ranks = len(mine), range(self.size)
        room = ctypes.create_string_buffer(size * self.size)

        def split(_: ctypes.c_void_p) -> list[bytes]:
            whole = room.raw
            return [whole[rank * size : (rank + 1) * size] for rank in ranks]

        return self._submit(c.allgather, (mine, room, size), options, split)

    def exchange(self, value: object, timeout: float | None = None) -> list[Any]:
        """Blocks, and returns every rank's value, by way of JSON."""
        mine = json.dumps(value).encode()
        sizes = self.allgather(len(mine).to_bytes(8, "big"), timeout=timeout).wait()
        padded = mine.ljust(int.from_bytes(max(sizes), "big"))
        return [json.loads(each) for each in self.allgather(padded, timeout=timeout).wait()]

    def card(self, timeout: float | None = None) -> str:
        """How to reach this group, and the pools that it has now. Its holder can reach them."""
        return blocking(
            self._handle, lambda at: fetch_text(c.group_card, at, only_timeout(timeout))
        )

    def publish(self, timeout: float | None = None) -> None:
        """Keeps the card in etcd, under the group's name, while the group lives."""
        blocking(self._handle, lambda at: c.publish(at, only_timeout(timeout)))

    def connect(
        self, peer: str, card: str | None = None, **options: Unpack[Options]
    ) -> Request[None]:
        """Without a card, it waits for the published one. Transfers queue behind it."""
        request = self._submit(c.connect, (text(peer), text(card)), options, _nothing)
        self._connects[peer] = request._handle
        return request

    def connect_mpi(self, comm: Any, timeout: float | None = None) -> None:
        """Connects the groups of all the communicator's ranks to each other, by name."""
        options = only_timeout(timeout)
        over_mpi(
            self._handle,
            comm,
            lambda at, its: c.connect_mpi(at, its, options),
            lambda: _mpi_calls.connect(self, comm, timeout),
        )

    def disconnect(self, peer: str) -> None:
        blocking(self._handle, lambda at: c.disconnect(at, text(peer)))

    def connected(self, peer: str) -> bool:
        """Local."""
        with self._handle as pointer:
            return bool(c.connected(pointer, text(peer)))

    def peer_info(self, peer: str) -> Any:
        """Local: the peer's ranks, their pools, and the path to each."""
        with self._handle as pointer:
            return json.loads(fetch_text(c.peer_info, pointer, text(peer)))

    def peer_state(self, peer: str, ticket: str, name: str, timeout: float | None = None) -> Any:
        """Local: waits for the peer's offer, and tells the arrays and values of a state in it."""
        return _state_calls.peer_state(self, peer, ticket, name, timeout)

    def drive(self) -> None:
        """On rank 0: from now on its calls run on every rank, and the others serve()."""
        with self._handle as pointer:
            c.drive(pointer)
        self._driven = True

    def serve(self, timeout: float | None = None) -> bool:
        """True once the driver has closed the group. False if the time ran out first: this rank
        then goes on serving in the background."""
        try:
            in_slices(self._handle, c.serve, timeout, "the driver")
        except PendingError:
            return False
        return True
