# SPDX-License-Identifier: Apache-2.0
"""Downloads, from a stand-in hub on the loopback address."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

COMMIT = "c" * 40


def tiny_llama():
    config = {"model_type": "llama", "vocab_size": 40, "hidden_size": 8, "intermediate_size": 8}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": True}
    shapes = {"embed_tokens": [40, 8], "norm": [8]}
    shapes |= {f"layers.0.{n}_layernorm": [8] for n in ["input", "post_attention"]}
    shapes |= {f"layers.0.self_attn.{n}_proj": [8, 8] for n in "qkvo"}
    shapes |= {f"layers.0.mlp.{n}_proj": [8, 8] for n in ["gate", "up", "down"]}
    header, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(len(data)).standard_normal(shape, "f4").tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    weights = len(text).to_bytes(8, "little") + text + data
    return {"config.json": json.dumps(config).encode(), "model.safetensors": weights}


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        hub = self.server
        body = hub.files.get(self.path.rsplit("/", 1)[1])
        if self.headers["Authorization"] != "Bearer secret" or body is None:
            return self.send_error(401 if body else 404)
        start = int((self.headers["Range"] or "=0-").split("=")[1][:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            hub.starts.append(start)
            self.wfile.write(hub.spoil(body)[start:][: hub.most])

    do_GET = do_HEAD = answer


@pytest.fixture
def hub(plangate, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.starts, server.most, server.spoil = tiny_llama(), [], None, bytes
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    plangate.env = {k: v for k, v in plangate.env.items() if not k.startswith("HF_")}
    plangate.env |= {"HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": "secret", "no_proxy": "127.0.0.1"}
    plangate.env["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}/"
    yield server
    server.shutdown()


RUN = ["run", "org/tiny", "--ids", "1,2", "-n", 3]


def test_downloads_once_into_the_standard_cache_and_then_works_offline(plangate, hub, tmp_path):
    first = plangate(*RUN)
    repository = tmp_path / "hf/hub/models--org--tiny"
    assert (repository / "refs/main").read_text() == COMMIT
    assert (repository / "snapshots" / COMMIT / "model.safetensors").is_symlink()
    assert plangate(*RUN) == first
    plangate.env["HF_HUB_OFFLINE"] = "1"
    assert plangate(*RUN) == first
    assert len(hub.starts) == 2
    assert plangate.refused("run", "org/other", "--ids", 1) == "hub-offline"
    assert plangate.refused("run", "org/tiny", "--prompt", "a") == "tokenizer-missing"


def test_resumes_within_a_run_and_in_the_next(plangate, hub):
    hub.most = 500
    assert plangate.refused(*RUN) == "download-failed"
    hub.most = None
    plangate(*RUN)
    assert hub.starts == [0, 0, 500, 1000, 1500, 2000]


def test_a_damaged_download_is_discarded(plangate, hub):
    hub.spoil = lambda body: body[:-1] + b"?"
    assert plangate.refused(*RUN) == "download-failed"
    hub.spoil = bytes
    plangate(*RUN)


def test_a_private_model_needs_its_token(plangate, hub):
    del plangate.env["HF_TOKEN"]
    assert "401" in plangate(*RUN, status=2)["refused"]["detail"]
