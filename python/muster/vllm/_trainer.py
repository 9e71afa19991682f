"""A trainer's side of a weight update. It needs no vLLM."""

import json
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import muster

ANY_NUMBER = 2**31


class _Server:
    """`vllm serve`, by its routes for reinforcement learning."""

    def __init__(self, url: str, timeout: float) -> None:
        url = url.strip().rstrip("/").removesuffix("/v1")
        self.name = url if "://" in url else f"http://{url}"
        self.timeout = timeout

    def _call(self, route: str, method: str = "POST", **body: Any) -> Any:
        request = urllib.request.Request(f"{self.name}/{route}", method=method)
        if method == "POST":
            request.data = json.dumps(body).encode()
            request.add_header("Content-Type", "application/json")
        try:
            with urllib.request.urlopen(request, timeout=self.timeout) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as failure:
            cause = failure.read().decode(errors="replace")
            hint = ": start it with VLLM_SERVER_DEV_MODE=1" if failure.code == 404 else ""
            raise muster.IoError(f"/{route} answers {failure.code}, {cause}{hint}") from None

    def land(self, offer: dict[str, Any]) -> None:
        self._call("init_weight_transfer_engine", init_info=offer)

    def switch(self, ticket: str, version: str) -> None:
        """After a failure the server stays paused, since its weights may be a mix."""
        was_paused = self._call("is_paused", "GET")["is_paused"]
        try:
            self._call("pause?mode=keep&clear_cache=true")
        except muster.IoError:  # vLLM cannot preempt a request that is loading blocks
            self._call("pause?mode=wait&clear_cache=true")
        self._call("start_weight_update")
        self._call("update_weights", update_info={"ticket": ticket})
        self._call("finish_weight_update", weight_version=version)
        if not was_paused:
            self._call("resume")


class _Engine:
    """A vllm.LLM in this process, which does not generate meanwhile."""

    name = "the LLM"

    def __init__(self, llm: Any) -> None:
        self.llm = llm

    def land(self, offer: dict[str, Any]) -> None:
        self.llm.init_weight_transfer_engine({"init_info": offer})

    def switch(self, ticket: str, version: str) -> None:
        transfer = self.llm.llm_engine.vllm_config.kv_transfer_config
        # Our connector may still hold blocks, but it drops the old ones by itself.
        is_ours = transfer and transfer.kv_connector == "MusterConnector"
        if not self.llm.reset_prefix_cache() and not is_ours:
            raise muster.BusyError("its prefix cache is in use")
        self.llm.llm_engine.reset_encoder_cache()
        self.llm.start_weight_update()
        self.llm.update_weights({"update_info": {"ticket": ticket}})
        self.llm.finish_weight_update(version)


def _on_each(servers: list[Any], method: str, *arguments: Any) -> list[str]:
    """Calls all at once. Returns the failures, and drops the servers that failed."""
    with ThreadPoolExecutor(max(len(servers), 1)) as threads:
        calls = [(each, threads.submit(getattr(each, method), *arguments)) for each in servers]
    servers[:] = [each for each, call in calls if not call.exception()]
    return [f"{each.name}: {call.exception()}" for each, call in calls if call.exception()]


def update_weights(
    group: muster.Group,
    state: muster.State,
    servers: Iterable[Any] | str,
    *,
    version: str | int | None = None,
    timeout: float = 600,
) -> None:
    """Collective. Gives a state, whose arrays are named as in the model's files, to vLLM servers.

    `servers` are URLs or vllm.LLM objects; only rank 0's count. Each engine takes just its own
    shards, and has dropped its cached blocks when this returns. `version` is the name that vLLM
    then reports. `timeout` is for each step. If some servers fail, the others are still updated,
    and every rank raises an IoError that names those that failed."""
    is_list = isinstance(servers, Iterable) and not isinstance(servers, str)
    left = [
        _Server(each, timeout) if isinstance(each, str) else _Engine(each)
        for each in ([] if group.rank else servers if is_list else [servers])
    ]
    ticket = group.exchange(uuid.uuid4().hex if left else None, timeout)[0]
    if ticket is None:
        raise muster.InvalidError("rank 0 has no servers: its list is empty, or a spent iterator")
    info = {"card": group.card(timeout), "ticket": ticket, "state": state.name, "timeout": timeout}
    # A server may be several engines, so the offer stands until all servers have answered.
    offer = group.offer(ticket, state, readers=ANY_NUMBER, timeout=2 * timeout)
    try:
        failures = _on_each(left, "land", info)
        if group.rank == 0:
            offer.cancel()
        if not isinstance(end := offer.exception(), muster.CanceledError):
            failures.append(f"the trainer's offer: {end}")
    finally:
        offer.close()
    failures += _on_each(left, "switch", ticket, ticket if version is None else str(version))
    if failures := group.exchange(failures, 8 * timeout)[0]:
        raise muster.IoError(f"not every server has the new weights: {'; '.join(failures)}")
