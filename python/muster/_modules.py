"""PyTorch's modules: the names of their arrays, and what they need once those have changed."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from ._contents import check_held, join

# What torch.compile, activation checkpointing and FSDP1 put into a name.
WRAPPED = ("_orig_mod.", "_checkpoint_wrapped_module.", "_fsdp_wrapped_module.")


def _without_wrapped(name: str) -> str:
    if "._" not in f".{name}":
        return name
    return ".".join(part for part in name.split(".") if f"{part}." not in WRAPPED)


def is_foreign(function: Any) -> bool:
    return not (getattr(function, "__module__", None) or "").startswith("torch.")


def _reacts_to_loads(module: Any) -> bool:
    """Whether code outside PyTorch may derive something from the weights as they are loaded."""
    kind = type(module)
    hooks = (
        *module._load_state_dict_pre_hooks.values(),
        *module._load_state_dict_post_hooks.values(),
    )
    return any(map(is_foreign, (kind.load_state_dict, kind._load_from_state_dict, *hooks)))


class ModuleView:
    """A module's state dict, as it is now."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._tree = list(module.named_modules(remove_duplicate=False))
        torch = sys.modules["torch"]
        replicators = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
        self._replicated = [  # inner ones first
            _without_wrapped(f"{path}." if path else "")
            for path, each in reversed(self._tree)
            if isinstance(each, replicators)
        ]
        takes = inspect.signature(module.state_dict).parameters
        keeps = "keep_vars" in takes or any(
            each.kind is each.VAR_KEYWORD for each in takes.values()
        )
        self.entries = module.state_dict(keep_vars=True) if keeps else module.state_dict()
        held = [
            (table, key, tensor, join(path, key))
            for path, each in self._tree
            for table in (each._parameters, each._buffers)
            for key, tensor in table.items()
            if tensor is not None
        ]
        own, entries = {id(its[2]) for its in held}, set(map(id, self.entries.values()))
        self._held = [its for its in held if id(its[2]) in entries]
        self.has_copies = not own.issuperset(entries)

    def name_of(self, key: str) -> str:
        """Without wrappers' prefixes. A child that merely is called "module" keeps its name."""
        name = _without_wrapped(key)
        for path in self._replicated:
            if name.startswith(f"{path}module."):
                name = path + name.removeprefix(f"{path}module.")
        return name

    def parameters(self) -> Iterator[tuple[str, Any]]:
        return ((self.name_of(key), each) for key, each in self._module.named_parameters())

    def check(self) -> None:
        """FSDP2 would go on with the weights that it gathered for a forward with no backward."""
        fsdp = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
        for _, each in self._tree:
            if isinstance(each, fsdp):
                each.reshard()
        for its in self._held:
            check_held(*its)

    def load(self) -> None:
        if self.has_copies or any(_reacts_to_loads(each) for _, each in self._tree):
            self._module.load_state_dict(self.entries)
