import json
import shutil

import numpy as np
import pytest

import muster

CONFIG = {"model_type": "llama", "rope_theta": 10000.0, "rope_scaling": {"factor": [1, 2]}}
LARGE = bytes(3 << 20)


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "model"
    path.mkdir()
    (path / "config.json").write_text(json.dumps(CONFIG))
    (path / "model.safetensors").write_bytes(LARGE)
    return path


def test_the_recipe_never_changes(folder):
    assert muster.model_id(folder) == "llama-12c767de04e6ff0964e036620ffa18ee"
    assert (
        muster.model_id({"w": np.arange(3.0)}, CONFIG, name="x")
        == "x-c1f1569df29d60ebbe802efe88bec2ca"
    )


def test_a_folder_s_id_is_the_same_however_it_was_copied(folder, tmp_path):
    copy = tmp_path / "other place"
    copy.mkdir()
    (copy / "model.safetensors").symlink_to(folder / "model.safetensors")
    config = dict(reversed(CONFIG.items()), rope_theta=10000, _name_or_path="/here")
    (copy / "config.json").write_text(json.dumps(config, indent=2), "utf-8-sig", newline="\r\n")
    for name in ("README.md", "tokenizer.json", "pytorch_model.bin", "._model.safetensors"):
        (copy / name).write_text("no part of it")
    assert muster.model_id(str(copy)) == muster.model_id(folder)


def test_every_byte_and_every_field_counts(folder):
    ids = [muster.model_id(folder), muster.model_id(folder, {"quantization": "fp8"})]
    for at in (0, 1 << 20, 1234567, len(LARGE) - 1):
        (folder / "model.safetensors").write_bytes(LARGE[:at] + b"\1" + LARGE[at + 1 :])
        ids.append(muster.model_id(folder))
    for change in (
        {"rope_theta": 500000.0},
        {"rope_scaling": {"factor": [2, 1]}},
        {"limit": float("inf")},
        {"limit": "Infinity"},
        {"limit": float("nan"), "other": float("inf")},
        {"limit": "NaN", "other": float("inf")},
    ):
        (folder / "config.json").write_text(json.dumps(CONFIG | change))
        ids.append(muster.model_id(folder))
    for name in ("adapter_model.bin", "adapter_config.json"):
        (folder / name).write_text("{}")
        ids.append(muster.model_id(folder))
    assert len(set(ids)) == len(ids)


def test_tensors_count_by_name_type_shape_and_value():
    one, other = np.arange(6, dtype="int32").reshape(2, 3), np.zeros(1)
    first = muster.model_id({"a": one, "b": other}, CONFIG)
    assert (
        muster.model_id([("b", other), ("a", np.asfortranarray(one))], json.dumps(CONFIG)) == first
    )
    changed = [one + np.eye(2, 3, 2, "int32"), one.reshape(3, 2), one.view("uint32"), one.tobytes()]
    ids = {muster.model_id({"a": each, "b": other}, CONFIG) for each in changed}
    assert len(ids | {first, muster.model_id({"b": one, "a": other}, CONFIG)}) == 6


def test_half_a_model_is_refused(folder):
    with pytest.raises(muster.InvalidError, match="needs its config"):
        muster.model_id({"a": b"1"})
    with pytest.raises(muster.InvalidError, match="no weights"):
        muster.model_id({}, CONFIG)
    with pytest.raises(muster.NotFoundError, match="no folder"):
        muster.model_id("meta-llama/Llama-3-8B")
    index = folder / "model.safetensors.index.json"
    index.write_text('{"weight_map": {"a": "model.safetensors", "b": "model-2.safetensors"}}')
    with pytest.raises(muster.NotFoundError, match="lists model-2"):
        muster.model_id(folder)
    index.unlink()
    shutil.move(folder / "model.safetensors", folder / "adapter_model.safetensors")
    with pytest.raises(muster.NotFoundError, match="no model's weights"):
        muster.model_id(folder)
    (folder / "config.json").write_text("{")
    with pytest.raises(muster.InvalidError, match="it is not a JSON object"):
        muster.model_id(folder)


def test_another_model_of_the_same_shapes_misses(worker, group, folder, tmp_path):
    store = worker.store("s", tmp_path / "store")
    models = [muster.model_id(folder), muster.model_id(folder, {"rope_theta": 5e5})]
    first, second = (worker.allocate(id, (1, 8), "B", "int8", model=id) for id in models)
    group.put(store, ([1], first[0])).wait()
    assert [group.has(store, ([1], pool)).prefix() for pool in (first, second)] == [1, 0]
