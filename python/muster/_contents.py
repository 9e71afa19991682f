"""What one reading of a state has found on this rank: its arrays, its values, and how to hand new
ones back to their owners."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from .errors import Error, InvalidError, error_for

Setter = Callable[[Any], object]

# Of a state on all its ranks, as muster_peer_state gives it: "arrays", each with a "name", a
# "dtype" and a "shape", and "values", each with a "name".
Description = dict[str, Any]


def join(prefix: str, key: object) -> str:
    return f"{prefix}.{key}" if prefix else str(key)


def as_error(fault: Exception, subject: str) -> Error:
    """With its subject in front. A fault of the caller's own code is INVALID."""
    if isinstance(fault, Error):
        return error_for(fault.status.value, f"{subject}: {fault}")
    return InvalidError(f"{subject}: {type(fault).__name__}: {fault}")


@contextmanager
def about(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        raise as_error(fault, subject) from (fault.__cause__ if isinstance(fault, Error) else fault)


def check_held(holder: Any, key: object, array: object, name: str) -> None:
    """Once bytes have landed in `array`: its holder must not have another by now."""
    with suppress(LookupError):
        if holder[key] is array:
            return
    raise InvalidError(f'array "{name}" was replaced while the request was open')


@dataclass
class Value:
    data: bytes
    set: Setter
    per_rank: bool = False
    optional: bool = False
    is_own: bool = True  # else `data` only stands in for an entry that is to be made


@dataclass
class Contents:
    arrays: dict[str, Any] = field(default_factory=dict)  # a tensor, or a list of boxes
    values: dict[str, Value] = field(default_factory=dict)
    checks: list[Callable[[], object]] = field(default_factory=list)  # before anything is set
    loads: list[Callable[[], object]] = field(default_factory=list)  # run once the values are set
    parameters: dict[int, str] = field(default_factory=dict)  # each tensor's first name, by its id
    optimizers: list[tuple[str, Any]] = field(default_factory=list)
    has_copies: bool = False  # some arrays may be made anew by each reading

    def _check_name(self, name: str) -> None:
        if name in self.arrays or name in self.values:
            raise InvalidError(
                f'two arrays or values are named "{name}": give the boxes of one array as a list '
                "of Shards, and rename all else"
            )

    def add_array(self, name: str, array: Any) -> None:
        self._check_name(name)
        self.arrays[name] = array
        self.parameters.setdefault(id(array), name)

    def add_value(self, name: str, value: Value) -> None:
        self._check_name(name)
        self.values[name] = value
