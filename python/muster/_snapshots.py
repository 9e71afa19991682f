"""A group's calls on snapshots."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from . import _abi, _exact
from ._checkpoints import States, _data_of, _listed
from ._contents import Description, about
from ._handle import blocking
from ._library import c
from ._optimizers import PARTITIONED
from ._pool import Blocks
from ._request import Request
from ._state import State
from ._state_calls import Written, await_after, refresh
from ._values import fetch_text, only_timeout, text
from .errors import Error, InvalidError, NotFoundError

if TYPE_CHECKING:
    from ._group import Group, Options

Snapshot = dict[str, Description]  # muster_snapshot_info's entry for each state, by its name


def name_of(state: State | str) -> bytes | None:
    return text(state if isinstance(state, str) else state.name)


def _as_lists(lists: Sequence[Blocks]) -> tuple[Any, int]:
    return (_abi.Blocks * len(lists))(*(each._as_struct() for each in lists)), len(lists)


def take(group: Group, given: States, copies: int, data: Any, options: Options) -> Request[None]:
    lists, states = _listed(group, given)
    try:
        if not (isinstance(copies, Integral) and 0 < copies < 2**32):
            raise InvalidError(f"copies is {copies!r}: give 1 or more")
        with about("the snapshot's data"):
            encoded = _exact.encode(data)
    except Error as fault:
        copies, encoded = 0, b""
        options = {**options, "refusal": fault}
    options = refresh(group, options, read=states)
    arguments = (*_as_lists(lists), int(copies), encoded, len(encoded))
    return group._submit(c.snapshot, arguments, options, lambda _: None, ours=lists)


def info(group: Group, state: State | str, timeout: float | None) -> list[Description]:
    arguments = (name_of(state), only_timeout(timeout))
    found: list[Description] = json.loads(
        blocking(group._handle, lambda at: fetch_text(c.snapshot_info, at, *arguments))
    )
    return found


def _common(group: Group, names: Sequence[str], timeout: float | None) -> list[Snapshot]:
    """Collective. The snapshots that have all of the states, the newest first."""
    found: dict[tuple[int, int], Snapshot] = {}
    for name in names:
        for each in info(group, name, timeout):
            found.setdefault((each["sequence"], each["ranks"]), {}).setdefault(name, each)
    return [snapshot for snapshot in found.values() if snapshot.keys() == set(names)]


def _is_whole(snapshot: Snapshot) -> bool:
    return not any(each["lost"] for each in snapshot.values())


def _describe(snapshots: Sequence[Snapshot], name: str, leaves_out: bool) -> Description:
    """What an optimizer is to hold. It then wants no more than that, so the library cannot tell
    entries that went with a lost rank from entries that never were."""
    its = next(filter(_is_whole, snapshots), snapshots[0])[name]
    if its["lost"] and any(
        each["name"].rpartition(".")[2] == PARTITIONED for each in its["values"]
    ):
        raise NotFoundError(
            f"snapshot {its['sequence']}: each rank had its own part of the optimizer, and no "
            f"member has a replica of its ranks {', '.join(map(str, its['lost']))}"
        )
    if leaves_out and not _is_whole(snapshots[0]):
        # The library may choose any of them, and would leave out what that one has beyond `its`.
        for other in (snapshot[name] for snapshot in snapshots):
            if (other["arrays"], other["values"]) != (its["arrays"], its["values"]):
                raise NotFoundError(
                    f"snapshots {its['sequence']} and {other['sequence']} differ in what they "
                    "hold, so partial=True could drop some of the optimizer: recover without it"
                )
    return its


def recover(group: Group, given: States, options: Options) -> Request[Any]:
    """Every rank asks for the descriptions, since any other may have an optimizer."""
    lists, states = _listed(group, given)
    snapshots: list[Snapshot] = []
    try:
        if not group._driven:
            await_after(options)  # it may be the snapshot to describe
            snapshots = _common(group, [each.pool for each in lists], options.get("timeout"))
    except Error as fault:
        options["refusal"] = fault
    describe = partial(_describe, snapshots, leaves_out=bool(options.get("partial")))
    written: list[Written] = [
        (state, partial(describe, state.name) if snapshots else None) for state in states
    ]
    options = refresh(group, options, written=written)
    return group._submit(c.recover, _as_lists(lists), options, _data_of, ours=lists, written=states)
