# SPDX-License-Identifier: Apache-2.0
"""Kills, full disks, races and memory caps."""

import json
import resource
import shutil
import struct
import subprocess
import time

import pytest
from conftest import ROOT

IDS = [1, 2, 3]


def limited(plangate, limit, value, *args):
    def apply():
        resource.setrlimit(limit, (value, value))

    command = plangate.command(*args, "--json")
    done = subprocess.run(command, env=plangate.env, preexec_fn=apply, capture_output=True)
    assert done.returncode == 2, done.stderr
    return json.loads(done.stdout)["refused"]


def test_a_kill_at_any_moment_leaves_the_old_pack_or_the_new(plangate, tmp_path):
    pack = tmp_path / "out/pack"
    start = time.monotonic()
    plangate("pack", "fixture:tiny", "--seed", 1, "-o", pack)
    whole = time.monotonic() - start
    new = plangate.logits(pack, IDS).tobytes()
    plangate("pack", "fixture:tiny", "-o", pack)
    old = plangate.logits(pack, IDS).tobytes()
    for step in range(16):
        command = plangate.command("pack", "fixture:tiny", "--seed", 1, "-o", pack)
        with subprocess.Popen(command, env=plangate.env) as run:
            time.sleep(whole * step / 14)
            run.kill()
        assert plangate.logits(pack, IDS).tobytes() in (old, new)
    plangate("pack", "fixture:tiny", "-o", pack)
    assert list(pack.parent.iterdir()) == [pack]


@pytest.mark.parametrize("room", [100, 20_000, 200_000])
def test_a_full_disk_is_refused_and_spoils_nothing(plangate, tmp_path, room):
    pack = tmp_path / "out/pack"
    plangate("pack", "fixture:tiny-dense", "-o", pack)
    before = plangate.logits(pack, IDS)
    for command in (["pack", "fixture:tiny", "-o", pack], ["run", "fixture:tiny", "--ids", 1]):
        assert limited(plangate, resource.RLIMIT_FSIZE, room, *command)["name"] == "write-failed"
    assert list(pack.parent.iterdir()) == [pack]
    assert (plangate.logits(pack, IDS) == before).all()
    plangate.logits("fixture:tiny", IDS)


def test_processes_that_pack_one_model_all_get_a_whole_pack(plangate, tmp_path):
    commands = [["pack", "fixture:tiny", "-o", tmp_path / "pack"]] * 3
    for i in range(3):
        commands.append(["run", "fixture:tiny", "--ids", "1,2,3", "--logits", tmp_path / str(i)])
    runs = [subprocess.Popen(plangate.command(*each), env=plangate.env) for each in commands]
    assert [run.wait() for run in runs] == [0] * 6
    expected = plangate.logits(tmp_path / "pack", IDS).tobytes()
    assert all((tmp_path / str(i)).read_bytes() == expected for i in range(3))


HUGE = 1 << 40
OVERSIZED = {
    "tensors.gguf": b"GGUF" + struct.pack("<IQQ", 3, HUGE, 0) + bytes(64),
    "keys.gguf": b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, HUGE) + bytes(64),
    "header.safetensors": struct.pack("<Q", HUGE) + b"{}" + bytes(64),
    "deep.safetensors": struct.pack("<Q", 100_000) + b'{"a":' + b"[" * 99_995,
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_file_is_refused_under_a_memory_cap(plangate, tmp_path, name):
    (tmp_path / name).write_bytes(OVERSIZED[name])
    refused = limited(plangate, resource.RLIMIT_AS, 512 << 20, "inspect", tmp_path / name, "-t", 1)
    assert refused["name"] != "out-of-memory"


@pytest.mark.parametrize("key", ["vocabulary", "hidden", "ffn", "context"])
def test_a_setting_past_its_limit_is_refused_under_a_memory_cap(plangate, tmp_path, key):
    pack = shutil.copytree(ROOT / "fixtures/packs/v1-i8", tmp_path / "pack")
    config = json.loads((pack / "config.json").read_text())
    (pack / "config.json").write_text(json.dumps(config | {key: HUGE}))
    refused = limited(plangate, resource.RLIMIT_AS, 512 << 20, "run", pack, "--ids", 1, "-t", 1)
    assert refused["name"] == "config-invalid" and str(HUGE) in refused["detail"]


def test_a_yaml_bomb_is_refused_under_a_memory_cap(plangate, tmp_path):
    lines = ["a0: &a0 [x]"] + [f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]" for i in range(1, 12)]
    (tmp_path / "bomb.yaml").write_text("\n".join(lines))
    refused = limited(
        plangate, resource.RLIMIT_AS, 512 << 20, "gate", "--policy", tmp_path / "bomb.yaml"
    )
    assert refused["name"] == "policy-invalid"


def test_a_truncated_plugin_is_refused(plangate, tmp_path):
    whole = (plangate.build / "targets/examples/libexample_gemv_only.so").read_bytes()
    (tmp_path / "short.so").write_bytes(whole[:5000])
    for command in (["run", "--ids", 1], ["gate"]):
        flags = ["fixture:tiny-dense", "--target", tmp_path / "short.so"]
        assert plangate.refused(*command, *flags) == "file-truncated"


def test_no_output_replaces_an_input(plangate, tmp_path):
    graphs = shutil.copytree(plangate.root / "fixtures/graphs", tmp_path / "graphs")
    pack = shutil.copytree(plangate.root / "fixtures/packs/v1-i8", tmp_path / "pack")
    (tmp_path / "summary.md").write_text("mine")
    infer = ["infer", graphs / "small.onnx", "--input", graphs / "small.safetensors", "--output"]
    for command in (
        [*infer, graphs / "small.onnx"],
        [*infer, graphs / "small.safetensors"],
        ["run", pack, "--ids", 1, "--logits", pack / "model.q4nx"],
        ["inspect", pack, "--tensor", "model.norm.weight", "--to", pack / "plan.json"],
        ["export", pack, "--force", "-o", pack / "model.q4nx"],
        ["gate", pack, "--only", "plan", "--report", tmp_path],
    ):
        assert plangate.refused(*command) == "output-exists"
