"""PyTorch's optimizers, by their parameters' names, so that any split of a model fits any other.

For the parameter P there are "state.P.exp_avg" and the like, and the value "param_groups.P" with
its group's settings. An optimizer makes a parameter's state at its first gradient. So one that is
to be written gets just the entries that the source has: new ones are bound aside, and go into it
only once the transfer is OK."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from . import _exact
from ._contents import Contents, Description, Value, about, join
from ._modules import is_foreign
from .errors import InvalidError, MismatchError, UnsupportedError

MEMBERSHIP = ("params", "param_names")  # of a group's keys, those that are not settings
PARTITIONED = "partitioned"  # a value that says: each parameter's state is on one rank only


def _is_zero(optimizer: Any) -> bool:
    module = sys.modules.get("torch.distributed.optim")
    return isinstance(optimizer, getattr(module, "ZeroRedundancyOptimizer", ()))


def is_plain(thing: Any) -> bool:
    """Whether it is an optimizer that keeps all in `state` and `param_groups`."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(thing, torch.optim.Optimizer)):
        return False
    return type(thing).state_dict is torch.optim.Optimizer.state_dict or _is_zero(thing)


def _hooks(optimizer: Any, kind: str) -> list[Callable[..., object]]:
    """A wrapper that has not run Optimizer.__init__ has no tables of them."""
    return list(getattr(optimizer, f"_optimizer_{kind}_hooks", {}).values())


def _run_saving_hooks(optimizer: Any) -> None:
    if not _hooks(optimizer, "state_dict_post"):
        for hook in _hooks(optimizer, "state_dict_pre"):
            hook(optimizer)
    elif extra := optimizer.state_dict().keys() - {"state", "param_groups"}:
        raise UnsupportedError(
            f"a hook adds {', '.join(map(str, extra))} to the optimizer's state dict: put that in "
            "the state itself"
        )


def _run_loading_hooks(optimizer: Any) -> None:
    """PyTorch's own load casts each entry to its parameter's dtype, so it runs only if need be."""
    if is_foreign(type(optimizer).load_state_dict) or _hooks(optimizer, "load_state_dict_pre"):
        optimizer.load_state_dict(optimizer.state_dict())
    else:
        for hook in _hooks(optimizer, "load_state_dict_post"):
            hook(optimizer)


class ByName:
    """For an optimizer with a state_dict() of its own. That numbers the parameters, and a number
    means another parameter on each stage of a pipeline."""

    def __init__(self, optimizer: Any, name_of: Callable[[Any], str | None]) -> None:
        self._optimizer = optimizer
        names = [name_of(each) for group in optimizer.param_groups for each in group["params"]]
        self._names = dict(enumerate(names)) if all(names) else {}

    @staticmethod
    def _rekeyed(whole: Any, keys: dict[Any, Any]) -> Any:
        entries = whole.get("state") if isinstance(whole, dict) else None
        if not (isinstance(entries, dict) and entries.keys() <= keys.keys()):
            return whole
        return {**whole, "state": {keys[key]: each for key, each in entries.items()}}

    def state_dict(self) -> Any:
        return self._rekeyed(self._optimizer.state_dict(), self._names)

    def load_state_dict(self, whole: Any) -> None:
        numbers = {name: number for number, name in self._names.items()}
        self._optimizer.load_state_dict(self._rekeyed(whole, numbers))


def _kind_of(optimizer: Any) -> str:
    """The class of PyTorch's that it is or extends."""
    kinds = type(optimizer).__mro__
    return next(kind.__name__ for kind in kinds if kind.__module__.startswith("torch.optim"))


class Source:
    """What the source of a transfer has."""

    def __init__(self, description: Description) -> None:
        self.arrays = {each["name"]: each for each in description["arrays"]}
        self.keys: dict[str, list[str]] = {}  # by what comes before a name's last dot
        for name in (*self.arrays, *(each["name"] for each in description["values"])):
            start, _, key = name.rpartition(".")
            self.keys.setdefault(start, []).append(key)


def _make(parameter: Any, key: str, its: dict[str, Any], follows: bool) -> Any:
    """Like the source's array. If it `follows`, it has its parameter's dtype."""
    torch, shape, dtype = sys.modules["torch"], its["shape"], _exact.torch_dtype(its["dtype"])
    if key != "step" and shape == list(parameter.shape):
        return torch.empty_like(parameter, dtype=parameter.dtype if follows else dtype)
    if not shape:
        return torch.empty((), dtype=dtype, device="cpu")
    return parameter.detach().new_empty(shape, dtype=parameter.dtype if follows else dtype)


def _wanted(
    own: dict[str, Any], parameter: Any, name: str, start: str, source: Source, cast: bool
) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key in source.keys.get(start, ()):
        its = source.arrays.get(join(start, key))
        if its is None:
            entries[key] = None
        elif isinstance(own.get(key), sys.modules["torch"].Tensor):
            entries[key] = own[key]
        else:
            like = source.arrays.get(name, its)["dtype"] == its["dtype"] and "float" in its["dtype"]
            entries[key] = _make(parameter, key, its, follows=cast and like)
    return entries


def _set_setting(group: dict[str, Any], key: str, new: Any) -> None:
    """A learning rate that is a tensor stays that tensor: a captured step reads it in place."""
    tensor = sys.modules["torch"].Tensor
    if isinstance(group.get(key), tensor) and isinstance(new, tensor):
        group[key].copy_(new)
    else:
        group[key] = new


class OptimizerView:
    def __init__(self, optimizer: Any, prefix: str, contents: Contents) -> None:
        self._groups = optimizer.param_groups
        self._local = optimizer.optim if _is_zero(optimizer) else optimizer
        self._prefix = prefix
        self._contents = contents
        self._entries: list[tuple[dict[str, Any], Any, dict[str, Any]]] = []
        self._settings: list[dict[str, Any]] = [{} for _ in self._groups]  # landed, by parameter

    def read(self, name_of: Callable[[Any], str | None], source: Source | None, cast: bool) -> None:
        _run_saving_hooks(self._local)
        contents, kind = self._contents, join(self._prefix, f"class.{_kind_of(self._local)}")
        contents.add_value(kind, Value(b"null", lambda _: None))
        if self._groups is not self._local.param_groups:
            mark = Value(b"null", lambda _: None, optional=True)
            contents.add_value(join(self._prefix, PARTITIONED), mark)
        local = {id(each) for group in self._local.param_groups for each in group["params"]}
        for index, group in enumerate(self._groups):
            with about(f'value "{join(self._prefix, "param_groups")}"'):
                data = _exact.encode({k: v for k, v in group.items() if k not in MEMBERSHIP})
            for position, parameter in enumerate(group["params"]):
                if (name := name_of(parameter)) is None:
                    raise InvalidError(
                        f"parameter {position} of the optimizer's group {index} has no name: put "
                        "its module in this state, or in an earlier one of the worker"
                    )
                setting = Value(data, partial(self._settings[index].__setitem__, name))
                contents.add_value(join(self._prefix, f"param_groups.{name}"), setting)
                if id(parameter) in local:
                    self._read_entries(group, parameter, name, source, cast)
        contents.has_copies |= source is not None
        contents.loads.append(self._load)

    def _read_entries(
        self, group: dict[str, Any], parameter: Any, name: str, source: Source | None, cast: bool
    ) -> None:
        start, entries = (
            join(self._prefix, f"state.{name}"),
            dict(self._local.state.get(parameter, ())),
        )
        self._contents.checks.append(partial(self._check_keys, parameter, set(entries), start))
        own = entries
        if source:
            entries = _wanted(entries, parameter, name, start, source, cast)
        self._entries.append((group, parameter, entries))
        for key, entry in entries.items():
            if not isinstance(key, str) or "." in key:
                raise InvalidError(f'"{start}" has the key {key!r}: it must be a word')
            if isinstance(entry, sys.modules["torch"].Tensor):
                self._contents.add_array(join(start, key), entry)
            else:
                with about(f'value "{join(start, key)}"'):
                    value = Value(_exact.encode(entry), partial(entries.__setitem__, key))
                value.is_own = key in own and own[key] is entry
                self._contents.add_value(join(start, key), value)

    def _check_keys(self, parameter: Any, keys: set[str], start: str) -> None:
        if set(self._local.state.get(parameter, ())) != keys:
            raise InvalidError(f'"{start}" has changed since the request was made')

    def _load_settings(self, group: dict[str, Any], by_parameter: dict[str, Any]) -> None:
        (first, settings), *others = by_parameter.items()
        data = _exact.encode(settings)
        for name, its in others:
            if _exact.encode(its) != data:
                raise MismatchError(
                    f'"{first}" and "{name}" are in one group of the optimizer, but have different '
                    "settings in the source"
                )
        for key, new in settings.items():
            _set_setting(group, key, new)

    def _load(self) -> None:
        for group, by_parameter in zip(self._groups, self._settings, strict=False):
            if by_parameter:
                self._load_settings(group, by_parameter)
        for group, parameter, entries in self._entries:
            if group.get("fused") or group.get("capturable"):  # their scalars lie on the device
                for key, entry in entries.items():
                    if getattr(entry, "ndim", None) == 0:
                        entries[key] = entry.to(parameter.device)
            if entries:
                self._local.state[parameter] = entries
            else:
                self._local.state.pop(parameter, None)
        _run_loading_hooks(self._local)
