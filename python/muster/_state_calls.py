"""A group's calls on states. Each refreshes its states, and has those that it writes take up what
lands. A rank whose state is bad still makes the call, as a refusal, so all ranks get its error."""

from __future__ import annotations

import ctypes
import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ._contents import Description
from ._handle import blocking, in_slices
from ._library import c
from ._pool import Blocks
from ._request import Request
from ._state import Describe, State
from ._values import fetch_text, only_timeout, text
from .errors import Error, InvalidError, PendingError, Status, TimedOutError

if TYPE_CHECKING:
    from ._group import Group, Move, Options

T = TypeVar("T")

Call = Callable[..., Request[None]]  # takes the moves, the options, and the states that it writes
Written = tuple[State, Describe | None]  # and what tells it of its source


def own(group: Group, side: Blocks) -> Blocks:
    """A state of this rank's, also if the caller has given only its name."""
    found = None if side.count or isinstance(side, State) else group._pools.get(side.pool)
    return found if isinstance(found, State) else side


def has_states(group: Group, moves: Iterable[Move | Blocks]) -> bool:
    for move in moves:
        for side in (move,) if isinstance(move, Blocks) else move:
            if not side.count and isinstance(own(group, side), State):
                return True
    return False


def refresh(
    group: Group, options: Options, read: Iterable[State] = (), written: Iterable[Written] = ()
) -> Options:
    """The options for the call: with a refusal, if a state is bad."""
    if options.get("refusal"):
        return options
    try:
        for state, describe in (*((each, None) for each in read), *written):
            if state._handle.root is not group._handle.root:
                raise InvalidError(f'state "{state.name}" belongs to another worker than the group')
            if describe and state._is_behind_for_optimizer():
                await_after(options)
            state._refresh(describe, bool(options.get("cast")))
            if group._driven and (state._contents.values or state._contents.loads):
                raise InvalidError(
                    f'state "{state.name}": in a driven group a state may hold only tensors, since '
                    "no Python runs on the ranks that serve"
                )
    except Error as fault:
        return {**options, "refusal": fault}
    return options


def expect(request: Request[T], written: Iterable[State]) -> None:
    """Whoever sees the request finish first has the states take up what it has brought. It may be
    called again."""
    for state in written:
        state._expect(request._handle)
        request._handle.settlers += (state._settle,)


def await_after(options: Options) -> None:
    """For a call that cannot be made up before its `after` has ended."""
    try:
        if after := options.get("after"):
            after.exception(options.get("timeout"))
    except PendingError:
        raise TimedOutError("timed out waiting for its `after`") from None


def _plain(side: Blocks) -> Blocks:
    return Blocks(side.name) if isinstance(side, State) else side


def _states(sides: Iterable[Blocks]) -> list[State]:
    return [side for side in sides if isinstance(side, State)]


def _pairs(
    group: Group, moves: Sequence[Move | Blocks], options: Options, ours: tuple[bool, bool]
) -> list[Move | Blocks]:
    """`ours` tells of the source and the destination. A state alone goes to or from the offered one
    of its name."""
    pairs: list[Move | Blocks] = []
    for move in moves:
        if isinstance(move, Blocks) and isinstance(state := own(group, move), State):
            if not options.get("ticket"):
                raise InvalidError("give a ticket, or write the move as (source, destination)")
            move = (state, state)
        if not isinstance(move, Blocks):
            source, target = (
                own(group, side) if is_ours else _plain(side)
                for side, is_ours in zip(move, ours, strict=True)
            )
            move = (source, target)
        pairs.append(move)
    return pairs


def _submit(
    call: Call, moves: Sequence[Move | Blocks], options: Options, written: Sequence[State] = ()
) -> Request[None]:
    plain = [
        _plain(move) if isinstance(move, Blocks) else tuple(map(_plain, move)) for move in moves
    ]
    request = call(plain, options, written)
    request._counts = [
        1 if _states([move] if isinstance(move, Blocks) else move) else count
        for move, count in zip(moves, request._counts, strict=True)
    ]
    return request


def _land(
    group: Group,
    call: Call,
    moves: Sequence[Move | Blocks],
    options: Options,
    written: list[Written],
) -> Request[None]:
    options = refresh(group, options, written=written)
    if not options.get("atomic"):
        return _submit(call, moves, options, [state for state, _ in written])
    request = _submit(call, moves, options)
    request._commit = partial(_commit, group, written, options)
    return request


def _commit(
    group: Group, written: list[Written], first: Options, transfer: Request[T], options: Options
) -> Request[None]:
    """A model may have rebound its tensors since the transfer began, so it is read again. But the
    transfer holds those that a reading makes, until it has finished. `first` are its options."""
    finished = transfer.done()
    if first.get("refusal"):
        options = {**options, "refusal": first["refusal"]}
    elif not (finished and transfer.exception()):
        again = [each for each in written if finished or not each[0]._contents.has_copies]
        options = refresh(group, {**options, "cast": first.get("cast", False)}, written=again)
        del options["cast"]
    ours = [_plain(state) for state, _ in written]

    def call(pointer: ctypes.c_void_p, *rest: object) -> None:
        with transfer._handle as before:
            c.commit(pointer, before, *rest)

    states = [state for state, _ in written]
    return group._submit(call, (), options, lambda _: None, ours=ours, written=states)


# ---- Descriptions of the source ----


def peer_state(
    group: Group, peer: str, ticket: str, name: str, timeout: float | None
) -> Description:
    if connect := group._connects.get(peer):
        with suppress(InvalidError):  # it is closed, so it has finished
            in_slices(connect, lambda at, ms: c.wait(at, ms) != Status.PENDING.value, None, "")
    arguments = (text(peer), text(ticket), text(name), only_timeout(timeout))
    description: Description = json.loads(
        blocking(group._handle, lambda at: fetch_text(c.peer_state, at, *arguments))
    )
    return description


def _once(describe: Describe) -> Describe:
    """A commit asks again, when the source may be gone."""
    known: list[Description] = []

    def recall() -> Description:
        if not known:
            known.append(describe())
        return known[0]

    return recall


def _gather(group: Group, state: State, options: Options) -> Describe:
    """Collective: another rank may have held a parameter that is now this one's."""
    mine = b64encode(zlib.compress(json.dumps(state._describe()).encode())).decode()
    packed = set(group.exchange(mine, options.get("timeout")))
    parts = [json.loads(zlib.decompress(b64decode(each))) for each in packed]
    whole = {
        kind: list({each["name"]: each for part in parts for each in part[kind]}.values())
        for kind in ("arrays", "values")
    }
    return lambda: whole


# ---- The calls ----


def _within(
    group: Group,
    call: Call,
    moves: Sequence[Move | Blocks],
    options: Options,
    across: bool,
) -> Request[None]:
    moves = _pairs(group, moves, options, ours=(True, True))
    pairs = [move for move in moves if not isinstance(move, Blocks)]
    options = refresh(group, options, read=_states(source for source, _ in pairs))
    written: list[Written] = []
    for source, target in pairs:
        if isinstance(source, State) and isinstance(target, State):
            asks = (
                across
                and not group._driven
                and any(each._has_optimizer() for each in (source, target))
            )
            written.append(
                (target, _gather(group, source, options) if asks else _once(source._describe))
            )
        elif isinstance(target, State):
            written.append((target, None))
    return _land(group, call, moves, options, written)


def copy(group: Group, moves: Sequence[Move], options: Options) -> Request[None]:
    return _within(group, group._copy, moves, options, across=False)


def onboard(
    group: Group, peer: str, moves: Sequence[Move | Blocks], options: Options
) -> Request[None]:
    call, ticket = partial(group._onboard, peer), options.get("ticket")
    if peer == group.name and not ticket:
        return _within(group, call, moves, options, across=group.size > 1)
    moves = _pairs(group, moves, options, ours=(False, True))
    written: list[Written] = []
    for source, target in (move for move in moves if not isinstance(move, Blocks)):
        if isinstance(target, State):
            ask = partial(
                peer_state, group, peer, ticket or "", source.pool, options.get("timeout")
            )
            written.append((target, _once(ask) if ticket else None))
    return _land(group, call, moves, options, written)


def offload(
    group: Group, peer: str, moves: Sequence[Move | Blocks], options: Options
) -> Request[None]:
    call = partial(group._offload, peer)
    if peer == group.name and not options.get("ticket"):
        return _within(group, call, moves, options, across=group.size > 1)
    moves = _pairs(group, moves, options, ours=(True, False))
    read = _states(move[0] for move in moves if not isinstance(move, Blocks))
    return _submit(call, moves, refresh(group, options, read))


def offer(group: Group, ticket: str, lists: Sequence[Blocks], options: Options) -> Request[None]:
    lists = [own(group, each) for each in lists]
    options = refresh(group, options, read=_states(lists))
    written = _states(lists) if options.get("writable") else []
    return _submit(partial(group._offer, ticket), lists, options, written)
