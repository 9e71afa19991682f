"""Walks what a caller gave as a state, and names its arrays and values.

A name is the keys that lead to it, joined by dots. A container that holds only plain data is one
value, so its keys and its length may differ between the ends of a transfer."""

import copy
import random
import sys
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from functools import cache, partial
from numbers import Integral
from typing import Any

from . import _exact, _optimizers
from ._contents import Contents, Description, Setter, Value, about, check_held, join
from ._modules import ModuleView
from ._shards import Allocated, PerRank, Shard
from .errors import InvalidError

NAMELESS = "data"  # the name of what no key leads to


def _is_array(thing: Any) -> bool:
    return hasattr(thing, "__dlpack__") and not isinstance(thing, type)


def _is_plain(thing: Any) -> bool:
    if isinstance(thing, Mapping):
        return all(map(_is_plain, thing.values()))
    if isinstance(thing, list | tuple):
        return all(map(_is_plain, thing))
    wrapped = isinstance(thing, Shard | Allocated | PerRank)
    return not (wrapped or _is_array(thing) or hasattr(thing, "state_dict"))


def _is_hollow(thing: Any) -> bool:
    """Whether it is nothing but containers."""
    items = thing.values() if isinstance(thing, dict) else thing
    return isinstance(thing, list | tuple | dict) and all(map(_is_hollow, items))


def _fixed(_: Any) -> None:
    raise InvalidError("what holds it cannot be changed: put it in a dict")


def _refill(old: Any, replace: Setter, new: Any) -> None:
    """In place where that can be, since the caller may hold the old one under another name."""
    if type(old) is not type(new) or not isinstance(old, list | dict | set):
        replace(new)
    elif isinstance(old, list):
        old[:] = new
    else:
        old.clear()
        old.update(new)


def _set_in_tuple(
    old: tuple[Any, ...], items: list[Any], replace: Setter, at: int, new: Any
) -> None:
    items[at] = new
    replace(getattr(old, "_make", type(old))(items))


def _set_own(own: PerRank, new: Any) -> None:
    old = own.value
    alike = _is_array(old) and _is_array(new) and (old.shape, old.dtype) == (new.shape, new.dtype)
    if alike:
        old[...] = new
    else:
        _refill(old, partial(setattr, own, "value"), new)


def _access_to(own: PerRank) -> tuple[Any, Setter]:
    """What it holds now, and how to set that."""
    thing = own.value
    if hasattr(thing, "state_dict"):
        return thing.state_dict(), lambda new: thing.load_state_dict(new)
    if hasattr(thing, "get_state") and hasattr(thing, "set_state"):
        return thing.get_state(), thing.set_state
    if isinstance(thing, random.Random) or thing is random:
        return thing.getstate(), thing.setstate
    if hasattr(thing, "bit_generator"):
        return thing.bit_generator.state, partial(setattr, thing.bit_generator, "state")
    return thing, partial(_set_own, own)


class _Reader:
    """`lent` marks what a state_dict() returned: new values go into copies of its containers, which
    load_state_dict() then gets."""

    def __init__(self, thing: Any) -> None:
        self.contents = Contents()
        self.numbered: list[tuple[str, Any]] = []  # optimizers with their own state_dict()
        if isinstance(thing, Mapping):
            self._add_items("", thing, _fixed, lent=False)
        elif not _is_plain(thing):
            self._add("", thing, _fixed, lent=False)
        elif thing != []:
            raise InvalidError(
                f"the {type(thing).__name__} is no module, optimizer or tensor: put it in a dict"
            )

    def _add(self, name: str, thing: Any, replace: Setter, lent: bool) -> None:
        torch = sys.modules.get("torch")
        if _is_array(thing):
            self.contents.add_array(name or NAMELESS, thing)
        elif isinstance(thing, Shard | Allocated):
            self.contents.add_array(name or NAMELESS, [thing])
        elif isinstance(thing, PerRank):
            self._add_own(name or NAMELESS, thing)
        elif torch and isinstance(thing, torch.nn.Module):
            self._add_module(name, thing)
        elif _optimizers.is_plain(thing):
            self.contents.optimizers.append((name, thing))
        elif torch and isinstance(thing, torch.optim.Optimizer) and not lent:
            self.numbered.append((name, thing))
        elif hasattr(thing, "state_dict"):
            self.add_stateful(name, thing)
        elif _is_plain(thing):
            self._add_value(
                name or NAMELESS, thing, replace if lent else partial(_refill, thing, replace)
            )
        elif not isinstance(thing, Mapping) and all(
            isinstance(each, Shard | Allocated) for each in thing
        ):
            self.contents.add_array(name or NAMELESS, list(thing))
        else:
            self._add_items(name, thing, replace, lent)

    def _add_items(self, name: str, holder: Any, replace: Setter, lent: bool) -> None:
        put: Callable[[Any, Any], object] = lambda _, new: _fixed(new)  # noqa: E731
        if isinstance(holder, tuple):
            put = partial(_set_in_tuple, holder, list(holder), replace)
        elif isinstance(holder, list | MutableMapping):
            if lent:
                replace(holder := copy.copy(holder))
            put = holder.__setitem__
        for key, each in list(holder.items() if isinstance(holder, Mapping) else enumerate(holder)):
            if not isinstance(key, str | Integral):
                raise InvalidError(
                    f'"{name}" has the key {key!r}: a name takes strings and integers'
                )
            self._add(join(name, key), each, partial(put, key), lent)
            if not lent and type(holder) in (dict, list) and _is_array(each):
                self.contents.checks.append(partial(check_held, holder, key, each, join(name, key)))

    def _add_value(self, name: str, thing: Any, replace: Setter) -> None:
        """Empty containers may also stand for a rank that has no boxes there."""
        with about(f'value "{name}"'):
            data = _exact.encode(thing)
        self.contents.add_value(name, Value(data, replace, optional=_is_hollow(thing)))

    def _add_own(self, name: str, own: PerRank) -> None:
        with about(f'value "{name}"'):
            thing, replace = _access_to(own)
            data = _exact.encode(thing)
        self.contents.add_value(name, Value(data, replace, per_rank=True))

    def _add_module(self, name: str, module: Any) -> None:
        view = ModuleView(module)
        for key, each in list(view.entries.items()):
            replace = partial(view.entries.__setitem__, key)
            self._add(join(name, view.name_of(key)), each, replace, lent=True)
        if view.has_copies:
            self.contents.has_copies = True
            for key, parameter in view.parameters():
                self.contents.parameters.setdefault(id(parameter), join(name, key))
        self.contents.checks.append(view.check)
        self.contents.loads.append(view.load)

    def add_stateful(self, name: str, owner: Any) -> None:
        held, before = [owner.state_dict()], len(self.contents.arrays)
        self._add(name, held[0], partial(held.__setitem__, 0), lent=True)
        self.contents.has_copies |= len(self.contents.arrays) > before
        self.contents.loads.append(lambda: owner.load_state_dict(held[0]))


def has_optimizer(thing: Any) -> bool:
    return bool(_Reader(thing).contents.optimizers)


def read(
    thing: Any,
    others: Iterable[Any] = (),
    describe: Callable[[], Description] | None = None,
    cast: bool = False,
) -> Contents:
    """An optimizer's parameters are named by `thing`, or else by the first of the `others` that has
    them. `describe` tells what is about to be written into it, and is called only for an optimizer.
    """
    reader = _Reader(thing)
    contents = reader.contents
    if not (contents.optimizers or reader.numbered):
        return contents

    @cache
    def elsewhere() -> dict[int, str]:
        found = [_Reader(other).contents.parameters for other in others]
        return {key: name for names in reversed(found) for key, name in names.items()}

    def name_of(parameter: Any) -> str | None:
        return contents.parameters.get(id(parameter)) or elsewhere().get(id(parameter))

    for name, optimizer in reader.numbered:
        reader.add_stateful(name, _optimizers.ByName(optimizer, name_of))
    source = _optimizers.Source(describe()) if describe and contents.optimizers else None
    for name, optimizer in contents.optimizers:
        _optimizers.OptimizerView(optimizer, name, contents).read(name_of, source, cast)
    return contents
