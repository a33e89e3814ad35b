# SPDX-License-Identifier: Apache-2.0
import hashlib
import shutil

from checkpoints import Checkpoint


def tied_model(folder):
    """With a head of its own, `auto` would leave the embedding in float."""
    checkpoint = Checkpoint("llama")
    del checkpoint.tensors["lm_head.weight"]
    return checkpoint.write(folder, tie_word_embeddings=True)


def test_the_same_weights_are_one_entry_however_they_are_asked_for(plangate, tmp_path):
    model = tied_model(tmp_path / "model")
    (tmp_path / "link").symlink_to(model)
    for path, weights in ((model, "auto"), (model, "i8"), (tmp_path / "link", "i8"), (model, "i4")):
        plangate("plan", path, "--weights", weights)
    entries = plangate("cache", "list")["entries"]
    assert sorted(entry["weights"] for entry in entries) == [["auto", "i8"], ["i4"]]
    assert plangate("cache")["entries"] == entries


def test_a_damaged_entry_keeps_its_name_and_all_its_weights(plangate, tmp_path):
    model, where = tied_model(tmp_path / "model"), ["--cache-dir", tmp_path / "cache"]
    for weights in ("auto", "i8"):
        plangate("plan", model, "--weights", weights, *where)
    (entry,) = (tmp_path / "cache").iterdir()
    (entry / "model.q4nx").write_bytes(b"")
    plangate("plan", model, "--weights", "i8", *where)
    assert list((tmp_path / "cache").iterdir()) == [entry]
    assert [each["weights"] for each in plangate("cache", *where)["entries"]] == [["auto", "i8"]]


def test_a_report_has_the_hash_of_the_pack_that_was_asked_for(plangate, tmp_path):
    model = tied_model(tmp_path / "model")
    for weights in ("auto", "i8"):
        plangate("pack", model, "--weights", weights, "-o", tmp_path / weights)
        digest = hashlib.sha256((tmp_path / weights / "model.q4nx").read_bytes()).hexdigest()
        assert digest in plangate.text(
            "gate", model, "--weights", weights, "--only", "plan", "--json"
        )
    assert len([entry for entry in plangate("cache")["entries"] if entry["source"]]) == 1


def test_cleaning_removes_only_what_was_asked_and_nothing_of_the_user_s(plangate, tmp_path):
    def states():
        return sorted(entry["state"] for entry in plangate("cache", *where)["entries"])

    mine = Checkpoint("llama").write(tmp_path / "mine")
    where = ["--cache-dir", tmp_path]
    plangate("pack", mine, "-o", tmp_path / "my-pack")
    for name in ("changed", "gone", "kept", "named"):
        plangate("plan", Checkpoint("llama").write(tmp_path / name), *where)
    shutil.rmtree(tmp_path / "gone")
    Checkpoint("qwen2").write(tmp_path / "changed")
    assert states() == ["current", "current", "outdated", "source gone"]
    assert plangate.refused("cache", "clean", "mine", *where) == "file-missing"
    plangate("cache", "clean", "--stale", *where)
    (named,) = tmp_path.glob("named-*")
    shutil.copytree(named, tmp_path / "my-copy")
    shutil.copytree(named, tmp_path / f"saved-{named.name}")
    assert plangate("cache", "clean", named.name, *where)["bytes"] > 0
    assert states() == ["current"]
    plangate("cache", "clean", *where)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "changed",
        "kept",
        "mine",
        "my-copy",
        "my-pack",
        "named",
        f"saved-{named.name}",
    ]
