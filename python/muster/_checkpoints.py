"""A group's calls on checkpoints."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from . import _abi, _exact, _state_calls
from ._contents import Description, about
from ._handle import blocking
from ._library import c
from ._pool import Blocks
from ._request import Request
from ._state import State
from ._store import Store
from ._values import fetch_text, only_timeout, text
from .errors import Error, MismatchError

if TYPE_CHECKING:
    from ._group import Group, Options

States = State | str | Iterable[State | str]  # a name serves a driver that has no state itself


def _listed(group: Group, states: States) -> tuple[list[Blocks], list[State]]:
    """All as the call names them, and those that are this rank's."""
    given = [states] if isinstance(states, str | Blocks) else list(states)
    if not all(isinstance(each, State | str) for each in given):
        raise TypeError("give a state, or a list of states: worker.state() makes one")
    found = [_state_calls.own(group, Blocks(it)) if isinstance(it, str) else it for it in given]
    own = [each for each in found if isinstance(each, State)]
    return [Blocks(each.pool) for each in found], own


def _arguments(
    group: Group, store: Store | str, name: str | None, lists: list[Blocks]
) -> list[Any]:
    group._check_own(store)
    native = (_abi.Blocks * len(lists))(*(each._as_struct() for each in lists))
    return [text(store if isinstance(store, str) else store.name), text(name), native, len(lists)]


def save(
    group: Group, store: Store | str, name: str, states: States, data: Any, options: Options
) -> Request[None]:
    lists, own = _listed(group, states)
    arguments, kept = _arguments(group, store, name, lists), b""
    try:
        with about("data"):
            kept = b"" if data is None else _exact.encode(data)
    except Error as fault:
        options = {**options, "refusal": fault}
    options = _state_calls.refresh(group, options, read=own)
    request = group._submit(
        c.save, (*arguments, kept, len(kept)), options, lambda _: None, ours=lists
    )
    request._counts = [1] * len(lists)
    return request


def _data_of(request: ctypes.c_void_p) -> Any:
    """What a C program has saved comes as JSON if it is that, and otherwise as bytes."""
    size = ctypes.c_size_t()
    data = ctypes.string_at(c.request_data(request, ctypes.byref(size)), size.value)
    for decode in (_exact.decode, json.loads):
        try:
            return decode(data)
        except (Error, ValueError):
            continue
    return data or None


def _state_in(describe: Callable[[], Any], name: str, alone: bool) -> Description:
    checkpoint = describe()
    states: list[Description] = checkpoint["states"]
    for state in states:
        if state["name"] == name or (alone and len(states) == 1):
            return state
    raise MismatchError(f'checkpoint "{checkpoint["name"]}" has no state of that name')


def load(
    group: Group, store: Store | str, name: str | None, states: States, options: Options
) -> Request[Any]:
    lists, own = _listed(group, states)
    arguments, worker = _arguments(group, store, name, lists), group._handle.root

    @cache
    def describe() -> Any:
        """Only for an optimizer, which needs to know what to make."""
        _state_calls.await_after(options)
        asked = (worker.pointer, *arguments[:2], only_timeout(options.get("timeout")))
        return json.loads(
            blocking(group._handle, lambda _: fetch_text(c.checkpoint_describe, *asked))
        )

    written = [(each, partial(_state_in, describe, each.name, len(lists) == 1)) for each in own]
    options = _state_calls.refresh(group, options, written=written)
    request = group._submit(c.load, arguments, options, _data_of, ours=lists, written=own)
    request._counts = [1] * len(lists)
    return request
