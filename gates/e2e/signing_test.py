# SPDX-License-Identifier: Apache-2.0
import json
import shutil
import subprocess

import pytest

RUN = ["run", "fixture:tiny", "--ids", 1, "-n", 1]


@pytest.fixture
def library(plangate, tmp_path):
    """A plug-in, alone in its folder."""
    plangate("new-target", tmp_path / "source")
    (tmp_path / "set").mkdir()
    sources = [tmp_path / "source" / name for name in ["gemv.c", "target.c"]]
    flags = ["-O1", "-shared", "-fPIC", '-DTARGET_NAME="mine"', "-lm"]
    subprocess.run(["cc", *sources, *flags, "-o", tmp_path / "set/libmine.so"], check=True)
    return tmp_path / "set/libmine.so"


def minisign(*args, password=""):
    if not shutil.which("minisign"):
        pytest.skip("minisign is absent")
    done = subprocess.run(["minisign", *args], input=password, text=True, capture_output=True)
    return done.returncode


def test_minisign_verifies_ours_and_signs_with_our_key(plangate, library, sign, tmp_path):
    trust = sign(library.parent)
    manifest = library.with_name("manifest.json")
    assert minisign("-V", "-H", "-p", trust[1], "-m", manifest) == 0
    manifest.write_text(manifest.read_text() + " ")
    assert minisign("-V", "-p", trust[1], "-m", manifest) != 0
    assert minisign("-S", "-s", tmp_path / "ours.key", "-m", manifest) == 0
    plangate(*RUN, "--target", library, *trust)


@pytest.mark.parametrize("password", ["", "two words"])
def test_we_verify_minisigns_and_sign_with_its_key(plangate, library, sign, tmp_path, password):
    ours = sign(library.parent)
    key, public = tmp_path / "theirs.key", tmp_path / "theirs.pub"
    typed = f"{password}\n" * 2
    assert (
        minisign("-G", "-s", key, "-p", public, *([] if password else ["-W"]), password=typed) == 0
    )
    manifest = library.with_name("manifest.json")
    for form in [[]] if password else [[], ["-l"]]:
        assert minisign("-S", *form, "-s", key, "-m", manifest, password=typed) == 0
        plangate(*RUN, "--target", library, "--trust", public)
        assert plangate.refused(*RUN, "--target", library, *ours) == "kernels-untrusted"
    (tmp_path / "password").write_text(password + "\n")
    unlock = ["--password-file", tmp_path / "password"] if password else []
    plangate("sign", library.parent, "--key", key, *unlock)
    assert minisign("-V", "-p", public, "-m", manifest) == 0


@pytest.mark.parametrize(
    ("file", "change", "name"),
    [
        ("libmine.so", lambda data: data + b"\0", "kernels-altered"),
        ("libmine.so", lambda data: b"", "kernel-empty"),
        ("manifest.json", lambda data: data + b" ", "kernels-altered"),
        (
            "manifest.json.minisig",
            lambda data: data.replace(b"kernel set", b"x"),
            "kernels-altered",
        ),
        ("manifest.json.minisig", lambda data: data[:60], "kernels-altered"),
    ],
)
def test_any_change_is_refused(plangate, library, sign, file, change, name):
    trust = sign(library.parent)
    library.with_name(file).write_bytes(change(library.with_name(file).read_bytes()))
    assert plangate.refused(*RUN, "--target", library, *trust) == name


def test_a_report_says_whether_a_plug_in_was_signed(plangate, library, sign):
    gate = ["gate", "fixture:tiny", "--only", "launches", "--target", library]
    assert "unsigned" in plangate.text(*gate)
    trust = sign(library.parent)
    assert plangate(*gate, *trust)["code"]["signing"] == "signed"
    assert plangate.refused(*gate) == "kernels-untrusted"
    stray = shutil.copy(library, library.with_name("libstray.so"))
    assert plangate.refused(*RUN, "--target", stray, *trust) == "kernels-unsigned"
    library.with_name("manifest.json.minisig").unlink()
    assert plangate.refused(*gate, *trust) == "kernels-unsigned"


def test_a_key_is_private_and_never_overwritten(plangate, tmp_path):
    plangate("keygen", "-o", tmp_path / "k")
    assert (tmp_path / "k.key").stat().st_mode & 0o077 == 0
    before = (tmp_path / "k.key").read_bytes()
    assert plangate.refused("keygen", "-o", tmp_path / "k") == "output-exists"
    assert (tmp_path / "k.key").read_bytes() == before


def test_another_programs_manifest_is_left_alone(plangate, library, sign):
    sign(library.parent)
    text = json.dumps({"name": "something else"})
    library.with_name("manifest.json").write_text(text)
    plangate.refused("sign", library.parent, "--key", library.parent.with_name("ours.key"))
    assert library.with_name("manifest.json").read_text() == text


def test_a_stored_set_still_opens(plangate):
    stored = plangate.root / "fixtures/kernel-sets"
    flags = ["--kernels", stored / "v1", "--trust", stored / "v1.pub"]
    plangate(*RUN, "--target", "xdna-model", *flags)
