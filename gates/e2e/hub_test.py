# SPDX-License-Identifier: Apache-2.0
"""Downloads, from a stand-in hub on the loopback address."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import numpy as np
import pytest

COMMIT, LATER = "c" * 40, "d" * 40
WEIGHTS = "model.safetensors"
RUN = ["run", "org/tiny", "--ids", "1,2", "-n", 3]


def tiny_llama(seed=0):
    config = {"model_type": "llama", "vocab_size": 40, "hidden_size": 8, "intermediate_size": 8}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": True}
    shapes = {"embed_tokens": [40, 8], "norm": [8]}
    shapes |= {f"layers.0.{n}_layernorm": [8] for n in ["input", "post_attention"]}
    shapes |= {f"layers.0.self_attn.{n}_proj": [8, 8] for n in "qkvo"}
    shapes |= {f"layers.0.mlp.{n}_proj": [8, 8] for n in ["gate", "up", "down"]}
    header, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(len(data) + seed).standard_normal(shape, "f4").tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    weights = len(text).to_bytes(8, "little") + text + data
    return {"config.json": json.dumps(config).encode(), "model.safetensors": weights}


class Hub(BaseHTTPRequestHandler):
    """Answers as the hub does: a large file is a redirect to a store, on another port."""

    def reply(self, status, headers, body=b"", most=None):
        if status is None:
            return
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:most])

    def send_file(self, hub, name, headers):
        body = hub.files[name]
        start = int((self.headers["Range"] or "=0-").split("=")[1][:-1]) if hub.resumes else 0
        if self.command == "GET":
            hub.starts.append(start)
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        self.reply(206 if start else 200, headers, hub.spoil(body)[start:], hub.most)

    def answer(self):
        hub = self.server.hub
        at_store = self.server is not hub
        hub.log.append(("store " if at_store else "") + f"{self.command} {self.path}")
        hub.tokens.add((at_store, self.headers["Authorization"]))
        if fault := hub.fault(hub.log[-1]):
            return self.reply(*fault)
        if at_store:
            return self.send_file(hub, self.path[1:], {"ETag": '"of-the-store"'})
        if self.headers["Authorization"] != "Bearer secret":
            return self.reply(401, {"X-Error-Code": "GatedRepo", "X-Error-Message": "Ask first."})
        _, _, _, kind, revision, name = self.path.replace("/api/models", "/a/b/api").split("/", 5)
        if kind == "api":
            siblings = [{"rfilename": name} for name in hub.files]
            return self.reply(
                200, {}, json.dumps({"sha": hub.commit, "siblings": siblings}).encode()
            )
        if unquote(revision) not in ("main", "refs/pr/1", hub.commit):
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": hub.commit}
        if name not in hub.files:
            return self.reply(
                404, {} if hub.mirror else headers | {"X-Error-Code": "EntryNotFound"}
            )
        etag = f'"{hashlib.sha256(hub.files[name]).hexdigest()}"'
        if name.endswith((".safetensors", ".gguf")) and not hub.mirror:
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(hub.files[name])}
            return self.reply(302, headers | {"Location": f"{hub.store}/{name}"}, b"Found")
        if kind == "resolve" and not hub.mirror:
            moved = self.path.replace("/resolve/", "/resolve-cache/")
            return self.reply(307, headers | {"X-Linked-Etag": etag, "Location": moved}, b"Moved")
        return self.send_file(hub, name, headers | {"ETag": etag})

    do_GET = do_HEAD = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(plangate, tmp_path):
    hub, store = (HTTPServer(("127.0.0.1", 0), Hub) for _ in range(2))
    hub.files, hub.commit, hub.store = tiny_llama(), COMMIT, f"http://127.0.0.1:{store.server_port}"
    hub.log, hub.tokens, hub.starts = [], set(), []
    hub.most, hub.resumes, hub.mirror, hub.spoil, hub.fault = None, True, False, bytes, no_fault
    hub.cache = tmp_path / "hf/hub/models--org--tiny"
    for server in (hub, store):
        server.hub = hub
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    theirs = ("HF_", "HUGGING", "TRANSFORMERS_", "PYTORCH_")
    plangate.env = {k: v for k, v in plangate.env.items() if not k.startswith(theirs)}
    plangate.env |= {"HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": "secret", "no_proxy": "127.0.0.1"}
    plangate.env["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}/"
    yield hub
    for server in (hub, store):
        server.shutdown()
        server.server_close()


def no_fault(request):
    return None


def failing(start, end, *reply, times=1000):
    """A fault for the first requests that start and end so."""
    replies = [reply] * times

    def fault(request):
        wanted = request.startswith(start) and request.endswith(end)
        return replies.pop() if wanted and replies else None

    return fault


def marked_absent(hub):
    return {path.name for path in hub.cache.glob(".no_exist/*/*")}


def run_at(revision):
    return ["run", f"org/tiny@{revision}", *RUN[2:]]


BUSY = (503, {"Retry-After": 0}, b"Busy")


def test_downloads_once_into_the_standard_cache_and_then_works_offline(plangate, hub):
    first = plangate(*RUN)
    assert (hub.cache / "refs/main").read_text() == COMMIT
    blob = hub.cache / "blobs" / hashlib.sha256(hub.files[WEIGHTS]).hexdigest()
    assert (hub.cache / "snapshots" / COMMIT / WEIGHTS).resolve() == blob
    assert "generation_config.json" in marked_absent(hub)
    assert plangate(*RUN) == first
    plangate.env["HF_HUB_OFFLINE"] = "1"
    assert plangate(*RUN) == first
    assert len(hub.starts) == 2
    assert plangate.refused("run", "org/other", "--ids", 1) == "hub-offline"
    assert plangate.refused("run", "org/tiny", "--prompt", "a") == "tokenizer-missing"


def test_the_store_gets_no_head_and_no_token(plangate, hub):
    plangate(*RUN)
    assert [line for line in hub.log if line.startswith("store")] == [f"store GET /{WEIGHTS}"]
    assert hub.tokens == {(False, "Bearer secret"), (True, None)}


@pytest.mark.parametrize(
    "fault",
    [
        ("HEAD", WEIGHTS, 404, {}),
        ("HEAD", "generation_config.json", 404, {"X-Repo-Commit": COMMIT}),
        ("HEAD", "/config.json", 404, {}),
        ("store", "", 404, {}, b"No such key"),
        ("HEAD", "generation_config.json", 200, {"ETag": "page"}, b"<html>"),
        ("HEAD", WEIGHTS, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": LATER}),
        ("GET", "generation_config.json", 200, {}, b"<html>Log in</html>"),
    ],
)
def test_an_answer_that_is_not_the_hubs_leaves_no_entry(plangate, hub, fault):
    hub.files["generation_config.json"] = b"{}"
    hub.fault = failing(*fault)
    assert plangate.refused(*RUN) == "download-failed"
    assert not marked_absent(hub) & set(hub.files)
    for link in hub.cache.glob("snapshots/*/*"):
        assert link.read_bytes() == hub.files[link.name]
    hub.fault = no_fault
    plangate(*RUN)


@pytest.mark.parametrize("lists", [True, False])
def test_a_mirror_with_plain_404s_works_and_marks_nothing(plangate, hub, lists):
    hub.mirror = True
    if not lists:
        hub.fault = failing("GET /api", "", 404, {})
    plangate(*RUN)
    assert not marked_absent(hub)


def test_a_wrong_mark_is_mended(plangate, hub):
    (hub.cache / ".no_exist" / COMMIT).mkdir(parents=True)
    (hub.cache / ".no_exist" / COMMIT / WEIGHTS).touch()
    plangate(*RUN)
    assert WEIGHTS not in marked_absent(hub)


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("where", [("HEAD", "main/config.json"), ("HEAD", WEIGHTS), ("store", "")])
def test_a_busy_hub_is_asked_six_times(plangate, hub, status, where):
    hub.fault = failing(*where, status, *BUSY[1:], times=6)
    assert f"HTTP status {status}" in plangate(*RUN, status=2)["refused"]["detail"]
    hub.fault = failing(*where, status, *BUSY[1:], times=5)
    plangate(*RUN)


@pytest.mark.parametrize("header", [{"Retry-After": 1}, {"RateLimit": '"resolvers";r=0;t=1'}])
def test_waits_as_long_as_the_hub_asks(plangate, hub, header):
    times, once = [], failing("", "", 429, header, times=1)
    hub.fault = lambda request: times.append(time.monotonic()) or once(request)
    plangate(*RUN)
    assert times[1] - times[0] >= 1


def test_a_lost_connection_is_tried_again(plangate, hub):
    hub.fault = failing("HEAD", "", None, {}, times=1)
    plangate(*RUN)
    assert hub.log[0] == hub.log[1]


def test_a_wait_of_an_hour_is_refused(plangate, hub):
    hub.fault = failing("", "", 429, {"Retry-After": 3600})
    assert "3600 s" in plangate(*RUN, status=2)["refused"]["detail"]
    assert len(hub.log) == 1


def test_the_cache_stands_in_for_a_busy_hub_only_if_it_is_enough(plangate, hub):
    first = plangate(*RUN)
    hub.fault, hub.log = failing("", "", *BUSY), []
    assert plangate(*RUN) == first
    assert len(hub.log) == 1
    (hub.cache / "snapshots" / COMMIT / WEIGHTS).unlink()
    hub.fault = failing("", "", *BUSY, times=3)
    assert plangate(*RUN) == first


def test_progress_resets_the_count_of_tries(plangate, hub):
    hub.most = 250
    hub.fault = lambda request: BUSY if "store" in request and hub.log.count(request) % 2 else None
    plangate(*RUN)
    assert hub.starts == [0, *range(0, len(hub.files[WEIGHTS]), 250)]
    assert len(hub.starts) > 12


@pytest.mark.parametrize("resumes", [True, False])
def test_a_download_goes_on_in_the_next_run(plangate, hub, resumes):
    hub.most = 500
    hub.fault = lambda request: BUSY if "store" in request and len(hub.starts) == 3 else None
    assert plangate.refused(*RUN) == "download-failed"
    hub.most, hub.fault, hub.resumes = None, no_fault, resumes
    plangate(*RUN)
    assert hub.starts == [0, 0, 500, *([1000] if resumes else [0, 0])]


def test_a_damaged_download_is_discarded(plangate, hub):
    hub.spoil = lambda body: body[:-1] + b"?"
    assert plangate.refused(*RUN) == "download-failed"
    hub.spoil = bytes
    plangate(*RUN)


def test_a_failed_update_leaves_the_earlier_commit_in_use(plangate, hub):
    first = plangate(*RUN)
    hub.files, hub.commit, hub.fault = tiny_llama(1), LATER, failing("store", "", 403, {})
    assert plangate.refused(*RUN) == "download-failed"
    assert (hub.cache / "refs/main").read_text() == COMMIT
    hub.fault = no_fault
    assert plangate(*RUN) != first
    assert (hub.cache / "refs/main").read_text() == LATER


def test_a_refusal_gives_the_hubs_reason(plangate, hub):
    hub.files = {}
    hub.fault = failing("GET /api", "", 403, {}, b'{"error": "Not in your region."}')
    assert "Not in your region." in plangate(*RUN, status=2)["refused"]["detail"]
    assert "no revision v9" in plangate(*run_at("v9"), status=2)["refused"]["detail"]
    del plangate.env["HF_TOKEN"]
    assert "401 (GatedRepo): Ask first." in plangate(*RUN, status=2)["refused"]["detail"]


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer saved"),
        ({"HUGGING_FACE_HUB_TOKEN": "old"}, "Bearer old"),
        ({"HUGGING_FACE_HUB_TOKEN": "old", "HF_TOKEN": " new\r\n"}, "Bearer new"),
        ({"HF_TOKEN_PATH": "~/absent"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "true", "HF_TOKEN": "new"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}, "Bearer saved"),
    ],
)
def test_which_token_is_sent(plangate, hub, tmp_path, variables, sent):
    (tmp_path / "token").write_text("saved\n")
    plangate.env |= {"HOME": str(tmp_path), "HF_HOME": "~", "HF_TOKEN": ""} | variables
    assert plangate.refused(*RUN) == "download-failed"
    assert hub.tokens == {(False, sent)}


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_CACHE_HOME": ""}, ".cache/huggingface/hub"),
        ({"HF_HOME": "~/a b"}, "a b/hub"),
        ({"HF_HOME": "$HOME/${PART}x/$UNSET", "PART": "p"}, "px/$UNSET/hub"),
        ({"HF_HOME": "~/a", "HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HF_HUB_CACHE": "~/new", "HUGGINGFACE_HUB_CACHE": "~/old"}, "new"),
        ({"TRANSFORMERS_CACHE": "~/older"}, "older"),
        ({"TRANSFORMERS_CACHE": "~/older", "HF_HOME": "~/a"}, "a/hub"),
    ],
)
def test_where_the_cache_is(plangate, hub, tmp_path, variables, folder):
    plangate.env |= {"HOME": str(tmp_path), "HF_HOME": ""} | variables
    plangate(*RUN)
    assert (tmp_path / folder / "models--org--tiny/refs/main").read_text() == COMMIT


def test_transformers_offline_asks_nothing(plangate, hub):
    plangate.env["TRANSFORMERS_OFFLINE"] = "yes"
    assert plangate.refused(*RUN) == "hub-offline"
    assert not hub.log
    plangate.env["HF_HUB_OFFLINE"] = "0"
    plangate(*RUN)


def test_a_revision_may_have_slashes(plangate, hub):
    first = plangate(*run_at("refs/pr/1"))
    assert hub.log[0] == "HEAD /org/tiny/resolve/refs%2Fpr%2F1/config.json"
    assert (hub.cache / "refs/refs/pr/1").read_text() == COMMIT
    plangate.env["HF_HUB_OFFLINE"] = "1"
    assert plangate(*run_at("refs/pr/1")) == first
    assert plangate.refused(*run_at("refs/../main")) == "file-missing"


def as_gguf(plangate, hub, tmp_path):
    plangate("export", "fixture:tiny-dense", "--weights", "float", "-o", tmp_path / "m.gguf")
    hub.files = {"config.json": b'{"model_type": "qwen2"}'}
    hub.files["tiny-F16.gguf"] = (tmp_path / "m.gguf").read_bytes()


def test_a_gguf_repository_may_have_a_config(plangate, hub, tmp_path):
    as_gguf(plangate, hub, tmp_path)
    assert plangate(*RUN) == plangate("run", tmp_path / "m.gguf", *RUN[2:])
    hub.files["tiny-Q8_0.gguf"] = b""
    assert plangate.refused(*RUN) == "source-ambiguous"


@pytest.mark.parametrize("gguf", [False, True])
def test_a_cached_commit_asks_nothing(plangate, hub, tmp_path, gguf):
    if gguf:
        as_gguf(plangate, hub, tmp_path)
    first = plangate(*RUN)
    hub.log = []
    assert plangate(*run_at(COMMIT)) == first
    assert not hub.log
    assert [ref.name for ref in (hub.cache / "refs").iterdir()] == ["main"]


def test_a_read_only_cache_serves_what_it_has(plangate, hub):
    first = plangate(*run_at(COMMIT))
    shutil.rmtree(hub.cache / ".no_exist")
    # Root may write anywhere, until it gives up that right.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("this root cannot give up its right to write")
    command = plangate.command
    plangate.command = lambda *args: [*prefix, *command(*args)]
    subprocess.run(["chmod", "-R", "a-w", hub.cache.parent], check=True)
    try:
        assert plangate(*RUN) == first
        assert not (hub.cache / "refs").exists()
        hub.files, hub.commit = tiny_llama(1), LATER
        assert plangate.refused(*RUN) == "write-failed"
    finally:
        subprocess.run(["chmod", "-R", "u+w", hub.cache.parent], check=True)


def index_of(shard, weights):
    names = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
    index = json.dumps({"weight_map": dict.fromkeys(names, shard)}).encode()
    return {WEIGHTS + ".index.json": index, shard: weights}


def test_shards_are_read_only_where_there_is_no_single_file(plangate, hub):
    first = plangate(*RUN)
    hub.commit = LATER
    hub.files |= index_of("model-00001-of-00001.safetensors", tiny_llama(1)[WEIGHTS])
    assert plangate(*RUN) == first
    assert not any("00001" in line for line in hub.log)
    hub.commit = "e" * 40
    del hub.files[WEIGHTS]
    assert plangate(*RUN) != first


def test_fetches_every_file_that_a_folder_is_read_from(plangate, hub):
    config = json.loads(hub.files["config.json"]) | {"transformers_weights": "own.safetensors"}
    hub.files = {"config.json": json.dumps(config).encode(), "own.safetensors": hub.files[WEIGHTS]}
    small = ["vocab", "added_tokens", "special_tokens_map", "tokenizer_config", "generation_config"]
    hub.files |= {f"{name}.json": b"{}" for name in small} | {"merges.txt": b"#version: 0.2\n"}
    subprocess.run(plangate.command(*RUN), env=plangate.env, capture_output=True)
    assert {path.name for path in hub.cache.glob("snapshots/*/*")} == set(hub.files)


def test_a_file_outside_the_repository_is_refused(plangate, hub):
    config = json.loads(hub.files["config.json"]) | {"transformers_weights": "../x.safetensors"}
    hub.files["config.json"] = json.dumps(config).encode()
    assert plangate.refused(*RUN) in ("file-corrupt", "config-invalid")
    assert not any("x.safetensors" in line for line in hub.log)
