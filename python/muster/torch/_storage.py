"""torch.distributed.checkpoint's storage, on muster's checkpoints.

A checkpoint has one state. A tensor is the array of its name, and what PyTorch has pickled is an
array of bytes, whose name ends in PICKLED. The checkpoint's data has each name's path in the nested
state dict."""

import base64
import dataclasses
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult

from .. import _exact
from .._contents import as_error
from .._group import Group, Options
from .._shards import Shard
from .._state import State
from .._store import Store
from .._worker import Worker
from ..errors import InvalidError, UnsupportedError
from ._storage_ranks import Place, group_at, places

PICKLED = ":pickled"
PATHS = "torch.distributed.checkpoint paths"  # the key in a checkpoint's data
MEETING_SECONDS = 300.0  # for the slowest rank to come with its plan
MISTYPED = re.compile(r"""^["'$]|["'\\]$|\$[{(]|[&;# ](max|sync|create|readonly|endpoint)\b[=:]""")

Url = str | os.PathLike[str]
Boxes = dict[str, list[Shard]]


def _split(url: Url) -> tuple[str, str, str]:
    """The store, its options, and the checkpoint's name."""
    whole = os.fspath(url).strip()
    while len(whole) > 1 and whole[0] == whole[-1] and whole[0] in "\"'":
        whole = whole[1:-1].strip()
    where, _, options = whole.partition("?")
    parent, slash, name = where.rstrip("/").rpartition("/")
    if name in ("", ".", "..") or parent.endswith((":", ":/")):
        raise InvalidError(
            f'"{where}" must end in a checkpoint\'s name, as ".../run/step-100" does'
        )
    if MISTYPED.search(name):
        raise InvalidError(
            f'"{name}" looks mistyped: options follow a "?", and a name with a quote or a variable '
            "in it goes in a file: URL, with %XX escapes"
        )
    if where.lower().startswith("file:"):
        name = unquote(name)
    if not slash:
        return ".", options, name
    return parent + slash, options, name


def _check_settings(settings: dict[str, object]) -> None:
    """A worker only warns of an unknown one, but here it may be FileSystemWriter's `overwrite`."""
    if settings:
        with Worker() as worker:
            known = {name.upper().removeprefix("MUSTER_") for name in worker.info()["settings"]}
        for name in settings:
            if name.upper().removeprefix("MUSTER_") not in known:
                raise InvalidError(f"{name} is not one of muster's settings")


def _finished(result: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future


class _Storage:
    """It holds nothing open between calls, so async_save() can send it to another process."""

    _reads = False

    def __init__(self, url: Url | None = None, **settings: object) -> None:
        self.checkpoint_id: Url | None = None
        self._settings = settings
        _check_settings(settings)
        self.reset(url)

    def reset(self, checkpoint_id: Url | None = None) -> None:
        if checkpoint_id is not None:
            _split(checkpoint_id)
            self.checkpoint_id = checkpoint_id

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Url) -> bool:
        try:
            return bool(_split(checkpoint_id))
        except InvalidError:
            return False

    def _address(self) -> tuple[str, str]:
        """The store's URL, and the checkpoint's name."""
        if self.checkpoint_id is None:
            raise InvalidError("give the storage a URL, or the call a checkpoint_id")
        store, options, name = _split(self.checkpoint_id)
        if self._reads and "readonly" not in options:
            options = "&".join(filter(None, (options, "readonly=yes")))
        return f"{store}?{options}" if options else store, name

    def prepare_local_plan(self, plan: Any) -> Any:
        self._address()
        return plan

    @contextmanager
    def _call(
        self, place: Place, find_boxes: Callable[[], Boxes]
    ) -> Iterator[tuple[Group, Store | str, State, Options]]:
        """What a save or a load takes. A rank that cannot do its part still makes the call, as a
        refusal, or the others would wait for it."""
        with Worker(**self._settings) as worker, group_at(place, worker, MEETING_SECONDS) as group:
            options: Options = {}
            store: Store | str = "store"
            try:
                store = worker.store("store", self._address()[0])
                state = worker.state("state_dict", find_boxes())
            except Exception as fault:
                options["refusal"] = as_error(fault, f'checkpoint "{self._address()[1]}"')
                state = worker.state("state_dict", {})
            yield group, store, state, options


def _boxes_to_save(plan: Any, planner: Any, sizes: list[int]) -> Boxes:
    boxes: Boxes = {}
    for item in plan.items:
        name, data = item.index.fqn, planner.resolve_data(item)
        if item.type is WriteItemType.BYTE_IO:
            pickled = bytearray(data.getbuffer())
            data = torch.empty(0, dtype=torch.uint8, device="cpu")
            data = torch.frombuffer(pickled, dtype=torch.uint8) if pickled else data
            boxes[name + PICKLED] = [Shard(data)]
        elif name.endswith(PICKLED):
            raise InvalidError(f'the name of the tensor "{name}" must not end in "{PICKLED}"')
        else:
            its, data = item.tensor_data, data.detach().resolve_conj().resolve_neg()
            boxes.setdefault(name, []).append(Shard(data, its.size, its.chunk.offsets))
        sizes.append(data.nbytes)
    return boxes


class StorageWriter(_Storage, dcp.StorageWriter):  # type: ignore[misc]
    """For dcp.save() and dcp.async_save(). The last step of the URL names the checkpoint, and the
    rest is its store: "s3://bucket/run/step-100". `settings` are those of Worker."""

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        alone = not dist.is_initialized() or dist.get_world_size() == 1
        if not (kwargs.get("use_collectives", True) or alone):
            raise UnsupportedError(
                "with use_collectives=False each rank would replace the others' checkpoint"
            )

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if len({plan.usable for plan in plans}) > 1:  # some would keep their old places
            raise UnsupportedError(
                "the state dict has changed on only some ranks: turn the planner's "
                "enable_plan_caching off"
            )
        paths = {}
        for plan in plans:
            if isinstance(plan.planner_data, dict):
                paths.update(plan.planner_data)
        data = {PATHS: zlib.compress(json.dumps(_only_paths(paths)).encode())}
        return [
            dataclasses.replace(plan, storage_data=(place, None if place.rank else data))
            for plan, place in zip(plans, places(len(plans)), strict=True)
        ]

    def write_data(self, plan: Any, planner: Any) -> Any:
        place, data = plan.storage_data
        sizes: list[int] = []
        find = partial(_boxes_to_save, plan, planner, sizes)
        with self._call(place, find) as (group, store, state, options):
            group.save(store, self._address()[1], state, data=data, **options).wait()
        items = zip(plan.items, sizes, strict=True)
        return _finished([WriteResult(item.index, size, None) for item, size in items])

    def finish(self, metadata: Any, results: Any) -> None:
        """Nothing is left to do: the ranks have agreed on the manifest in write_data()."""


def _only_paths(mappings: dict[Any, Any]) -> list[Any]:
    """Those of the default planner, whose steps spell their name."""
    return [
        path
        for name, path in mappings.items()
        if isinstance(path, tuple)
        and all(isinstance(step, str | int) for step in path)
        and name == _name_of(path)
    ]


def _name_of(path: Any) -> str:
    return ".".join(map(str, path))


def _paths_in(description: dict[str, Any]) -> dict[str, Any]:
    """Empty for a checkpoint that another program has saved."""
    try:
        packed = _exact.decode(base64.b64decode(description["data_base64"]))[PATHS]
    except (InvalidError, LookupError, TypeError, ValueError):
        return {}
    return {_name_of(path): tuple(path) for path in json.loads(zlib.decompress(packed))}


def _as_one_chunk(array: dict[str, Any]) -> Any:
    """So PyTorch asks for each of a rank's shards whole, and the library finds their pieces."""
    shape = torch.Size(array["shape"])
    chunk = dcp.ChunkStorageMetadata(torch.Size([0] * len(shape)), shape)
    properties = TensorProperties(dtype=_exact.torch_dtype(array["dtype"]))
    return dcp.TensorStorageMetadata(properties, shape, [chunk])


class StorageReader(_Storage, dcp.StorageReader):  # type: ignore[misc]
    """For dcp.load(), under any split. Its arguments are those of StorageWriter."""

    _reads = True

    def read_metadata(self) -> Any:
        url, name = self._address()
        with Worker(**self._settings) as worker:
            description = worker.store("store", url).describe_checkpoint(name)
        if len(states := description["states"]) != 1:
            raise UnsupportedError(
                f'checkpoint "{name}" has {len(states)} states: load it with Group.load()'
            )
        arrays = {each["name"]: each for each in states[0]["arrays"]}
        entries = {
            key.removesuffix(PICKLED): (
                dcp.BytesStorageMetadata() if key.endswith(PICKLED) else _as_one_chunk(array)
            )
            for key, array in arrays.items()
        }
        known = _paths_in(description)
        paths = {key: known.get(key, (key,)) for key in entries}
        return dcp.Metadata(entries, planner_data=paths, storage_data=arrays)

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool) -> None:
        self._arrays = metadata.storage_data

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        return [
            dataclasses.replace(plan, storage_data=place)
            for plan, place in zip(plans, places(len(plans)), strict=True)
        ]

    def _boxes_to_fill(self, plan: Any, planner: Any, commits: list[Callable[[], object]]) -> Boxes:
        """A tensor is filled in place, unless PyTorch must convert what lands."""
        boxes: Boxes = {}
        for item in plan.items:
            if item.type is LoadItemType.BYTE_IO:
                array = self._arrays[item.storage_index.fqn + PICKLED]
                data = bytearray(array["shape"][0])
                if data:
                    box = Shard(torch.frombuffer(data, dtype=torch.uint8))
                    boxes.setdefault(array["name"], []).append(box)
                commits.append(partial(_commit_bytes, planner, item, data))
                continue
            array = self._arrays[item.storage_index.fqn]
            target = landing = planner.resolve_tensor(item).detach()
            dtype = _exact.torch_dtype(array["dtype"])
            if target.dtype != dtype or target.is_conj() or target.is_neg():
                landing = torch.empty(target.shape, dtype=dtype, device="cpu")
                commits.append(partial(target.copy_, landing))
            box = Shard(landing, array["shape"], item.storage_offsets)
            boxes.setdefault(array["name"], []).append(box)
            commits.append(partial(planner.commit_tensor, item, target))
        return boxes

    def read_data(self, plan: Any, planner: Any) -> Any:
        commits: list[Callable[[], object]] = []
        find = partial(self._boxes_to_fill, plan, planner, commits)
        with self._call(plan.storage_data, find) as (group, store, state, options):
            options["partial"] = True
            group.load(store, self._address()[1], state, **options).wait()
        for commit in commits:  # so only bytes that have passed their checksums are unpickled
            commit()
        return _finished(None)


def _commit_bytes(planner: Any, item: Any, data: bytearray) -> None:
    planner.load_bytes(item, io.BytesIO(data))
