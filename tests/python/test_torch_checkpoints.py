"""Checkpoints of real models, beside the safetensors and transformers packages."""

import subprocess
from functools import partial

import pytest
import safetensors.torch
import torch
import transformers

import muster

TOKENS = torch.arange(8)[None]


def llama(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            vocab_size=64, num_hidden_layers=1, tie_word_embeddings=True, **sizes
        )
    )


def same(one, other):
    return torch.equal(one(TOKENS).logits, other(TOKENS).logits)


def train(model, optimizer):
    optimizer.zero_grad()
    model(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()


@pytest.fixture
def store(worker, tmp_path):
    return worker.store("s", str(tmp_path))


def test_training_goes_on_with_a_fresh_optimizer(worker, group, store):
    models = [llama(0), llama(1)]
    optimizers = [
        torch.optim.AdamW(models[0].parameters(), 0.1),
        torch.optim.AdamW(models[1].parameters()),
    ]
    train(models[0], optimizers[0])
    old, new = (
        worker.state(f"run {i}", {"model": models[i], "optim": optimizers[i]}) for i in (0, 1)
    )
    with pytest.raises(muster.NotFoundError):
        group.load(store, None, new).wait()
    group.save(store, "step-1", old, data={"step": 1}).wait()
    assert group.load(store, None, new).wait() == {"step": 1}
    for model, optimizer in zip(models, optimizers, strict=True):
        train(model, optimizer)
    assert same(*models)


def test_the_files_open_with_safetensors(worker, group, store, tmp_path):
    dtypes = ["bool", "uint8", "int16", "int64", "float8_e4m3fn", "bfloat16", "float32", "float64"]
    tensors = {name: torch.arange(3).to(getattr(torch, name)) for name in dtypes}
    matrix, odd = torch.rand(4, 3), torch.ones(2, dtype=torch.complex128)
    more = {"part": muster.Shard(matrix[1:3], shape=(4, 3), offset=(1, 0)), "odd": odd}
    group.save(store, "c", worker.state("s", {**tensors, **more})).wait()
    (path,) = tmp_path.glob("c/*/*.safetensors")
    found = safetensors.torch.load_file(path)
    assert torch.equal(found.pop("part[1:3, 0:3]"), matrix[1:3])
    assert torch.equal(found.pop("odd").view(torch.complex128).flatten(), odd)
    assert {name: (each.dtype, each.tolist()) for name, each in found.items()} == {
        name: (each.dtype, each.tolist()) for name, each in tensors.items()
    }


@pytest.mark.parametrize("shard_size", ["1GB", "4KB"])
def test_a_hugging_face_folder_goes_in_and_out(worker, group, store, tmp_path, shard_size):
    original, ours = llama(0), llama(1)
    original.save_pretrained(tmp_path / "hub", max_shard_size=shard_size)
    state = worker.state("model", ours)
    group.load(store, "hub", state).wait()
    assert same(original, ours)

    group.save(store, "c", state).wait()
    options = ["--to", tmp_path / "out", "--config", tmp_path / "hub", "--shard-size", shard_size]
    subprocess.run(["muster", "checkpoint", "export", tmp_path, *options], check=True)
    for folder in ("hub", "out"):
        assert (tmp_path / folder / "model.safetensors.index.json").exists() == (
            shard_size == "4KB"
        )
    exported, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert same(original, exported) and not any(report.values())


def trained(kind=torch.optim.AdamW):
    model = torch.nn.Linear(2, 2)
    return {"model": model, "optimizer": kind(model.parameters())}


def take_step(job):
    job["model"](torch.ones(2)).sum().backward()
    job["optimizer"].step()


def test_a_load_behind_another_learns_its_own_entries(worker, group, store):
    job = trained()
    state = worker.state("run", job)
    take_step(job)
    group.save(store, "stepped", state).wait()
    gate = group.offer("gate")
    first = group.copy((worker.state("empty", trained()), state), after=gate)
    with pytest.raises(muster.BusyError, match="optimizer"):
        group.load(store, "stepped", state, partial=True).wait()
    with pytest.raises(muster.TimedOutError, match="its `after`"):
        group.load(store, "stepped", state, after=first, timeout=0.01).wait()
    group.onboard("ours", ticket="gate")
    group.load(store, "stepped", state, after=first, partial=True).wait()
    assert len(job["optimizer"].state) == 2


def test_an_optimizer_s_hooks_run(worker, group, store):
    class Counting(torch.optim.AdamW):
        def load_state_dict(self, state_dict):
            seen.append(len(state_dict["state"]))
            super().load_state_dict(state_dict)

    seen, job, hooked, derived = [], trained(), trained(), trained(Counting)
    job["optimizer"].register_state_dict_pre_hook(lambda its: its.param_groups[0].update(lr=0.5))
    hooked["optimizer"].register_load_state_dict_post_hook(lambda its: seen.append(len(its.state)))
    take_step(job)
    group.save(store, "c", worker.state("run", job)).wait()
    for name, each in (("hooked", hooked), ("derived", derived)):
        group.load(store, "c", worker.state(name, each)).wait()
        assert each["optimizer"].param_groups[0]["lr"] == 0.5
    assert seen == [2, 2]


def test_hooks_that_change_nothing_leave_an_optimizer_exact(worker, group):
    jobs = [trained(), trained()]
    for job in jobs:
        job["model"].bfloat16()
        job["optimizer"].register_state_dict_post_hook(lambda *_: None)
        job["optimizer"].register_load_state_dict_post_hook(lambda _: None)
    jobs[0]["optimizer"].state[jobs[0]["model"].bias] = {"master": torch.full((2,), 1.001)}
    move = (worker.state("a", jobs[0]), worker.state("b", jobs[1]))
    group.copy(move).wait()
    master = jobs[1]["optimizer"].state[jobs[1]["model"].bias]["master"]
    assert torch.equal(master, torch.full((2,), 1.001))
    jobs[0]["optimizer"].register_state_dict_post_hook(lambda _, its: its.update(scale=2))
    with pytest.raises(muster.UnsupportedError, match="a hook adds scale"):
        group.copy(move).wait()


def test_an_optimizer_with_its_own_state_dict_goes_by_names(worker, group):
    class Counting(torch.optim.AdamW):
        def state_dict(self):
            return {**super().state_dict(), "count": 1}

    def job_with(order):
        model = torch.nn.ParameterDict({"a": torch.zeros(2), "b": torch.zeros(2)})
        return {"model": model, "optimizer": Counting([model[key] for key in order])}

    old, new = job_with("ab"), job_with("ba")
    for job, sizes in ((old, (1, 2)), (new, (0, 0))):
        for key, size in zip("ab", sizes, strict=True):
            job["optimizer"].state[job["model"][key]] = {"step": 1, "m": torch.full((2,), size / 1)}
    group.copy((worker.state("old", old), worker.state("new", new))).wait()
    assert [new["optimizer"].state[new["model"][key]]["m"][0] for key in "ab"] == [1, 2]


def test_a_wrapper_of_an_optimizer_and_a_shared_module_are_taken(worker, group):
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, parameters):
            inner = torch.optim.AdamW(parameters)
            self.state, self.param_groups = inner.state, inner.param_groups

    def make_job():
        job = trained(Wrapper)
        job["model"].register_buffer("count", torch.zeros(1))
        job["model"].register_load_state_dict_post_hook(
            lambda its, _: setattr(its, "count", its.count.clone())
        )
        return {**job, "outer": torch.nn.Sequential(job["model"])}

    old, new = make_job(), make_job()
    group.copy((worker.state("old", old), worker.state("new", new))).wait()
    assert torch.equal(old["model"].weight, new["model"].weight)


def test_an_optimizer_that_steps_under_a_load_fails_it(worker, group, store):
    job = trained()
    state = worker.state("run", job)
    group.save(store, "c", state).wait()
    request = group.load(store, "c", state)
    take_step(job)
    with pytest.raises(muster.InvalidError, match="has changed since the request"):
        request.wait()
    assert len(job["optimizer"].state) == 2


@pytest.mark.parametrize("replaced", ["model.weight", "extra"])
def test_a_tensor_that_is_replaced_under_a_load_fails_it(worker, group, store, replaced):
    job = {"model": torch.nn.Linear(2, 2), "extra": torch.ones(1)}
    state = worker.state("run", job)
    group.save(store, "c", state).wait()
    request = group.load(store, "c", state)
    if replaced == "extra":
        job["extra"] = torch.zeros(1)
    else:
        job["model"].weight = torch.nn.Parameter(torch.zeros(2, 2))
    with pytest.raises(muster.InvalidError, match=f'{replaced.split(".")[-1]}" was replaced'):
        request.wait()


def test_a_conjugate_view_is_not_taken_for_its_tensor(worker, group, store):
    parts = {"z": torch.tensor([1 + 2j])}
    state = worker.state("run", parts)
    parts["z"] = parts["z"].conj()
    with pytest.raises(muster.InvalidError, match="resolve_conj"):
        group.save(store, "c", state).wait()


def test_two_arrays_do_not_load_into_tied_ones_unasked(worker, group, store):
    both = torch.zeros(2)
    apart = worker.state("apart", {"a": torch.ones(2), "b": torch.full((2,), 2.0)})
    tied = worker.state("tied", {"a": both, "b": both})
    group.save(store, "c", apart).wait()
    for fill in (partial(group.load, store, "c", tied), partial(group.copy, (apart, tied))):
        both.zero_()
        with pytest.raises(muster.MismatchError, match='"a" and "b" are tied at the destination'):
            fill().wait()
        assert not both.any()
        fill(partial=True).wait()
        assert both.tolist() == [1, 1]


@pytest.mark.parametrize("strike", range(1, 4))
def test_a_ctrl_c_in_a_load_leaves_autograd_on(worker, group, store, monkeypatch, strike):
    def set_and_strike(mode):
        calls.append(mode)
        if len(calls) == strike and mode:
            raise KeyboardInterrupt
        real(mode)
        if len(calls) == strike:
            raise KeyboardInterrupt

    state, calls, real = worker.state("run", {"step": 1}), [], torch._C._set_grad_enabled
    group.save(store, "c", state).wait()
    monkeypatch.setattr(torch._C, "_set_grad_enabled", set_and_strike)
    with pytest.raises(KeyboardInterrupt):
        group.load(store, "c", state).wait()
    assert torch.is_grad_enabled()
