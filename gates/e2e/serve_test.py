# SPDX-License-Identifier: Apache-2.0
import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT, Plangate
from processes import Family, eventually
from servers import CHAT, COMPLETIONS, TEMPLATE, serving

DEMO = ROOT / "fixtures/demo"
HELLO = [{"role": "user", "content": "Hello"}]
# It takes seconds, so it is still running when a test acts on it.
LONG = {"prompt": [1], "max_tokens": 4000, "n": 32, "stream": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plangate = Plangate(tmp_path_factory.mktemp("served") / "cache")
    with serving(plangate, DEMO, "--chat-template", TEMPLATE) as started:
        yield started


@pytest.mark.parametrize("seed", [None, 7])
def test_a_completion_is_what_run_gives(server, plangate, seed):
    flags = ["--temp", 0.9, "--seed", seed, "--top-k", 20, "--repeat-penalty", 1.2] if seed else []
    fields = {"temperature": 0.9, "seed": seed, "top_k": 20, "repetition_penalty": 1.2}
    ran = plangate("run", DEMO, "-p", "Once upon", "-n", 30, *flags)
    body = {"prompt": "Once upon", "max_tokens": 30, "return_token_ids": True}
    answer = server(COMPLETIONS, body | (fields if seed else {"temperature": 0}))
    (choice,) = answer["choices"]
    assert (choice["token_ids"], choice["text"]) == (ran["ids"], ran["text"])
    assert answer["usage"]["total_tokens"] == len(ran["prompt_ids"]) + 30
    assert choice["finish_reason"] == "length"


def test_a_seed_that_the_server_chose_repeats_the_answer(server):
    body = {"messages": HELLO, "max_tokens": 20, "n": 2}
    first = server(CHAT, body)
    assert first["choices"][0]["message"] != first["choices"][1]["message"]
    assert server(CHAT, body | {"seed": first["seed"]})["choices"] == first["choices"]


def test_echo_gives_the_log_softmax_of_each_prompt_token(server, plangate):
    prompts = [list(range(5, 200)), [9, 300, 4]]
    body = {"prompt": prompts, "max_tokens": 1, "echo": True, "logprobs": 2, "temperature": 0}
    for ids, choice in zip(prompts, server(COMPLETIONS, body)["choices"], strict=True):
        logits = plangate.logits(DEMO, ids).astype("f8")
        expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        first, *scores = choice["logprobs"]["token_logprobs"]
        assert first is None
        assert scores == pytest.approx(expected[range(len(ids)), [*ids[1:], logits[-1].argmax()]])
        tops = [max(top.values()) for top in choice["logprobs"]["top_logprobs"][1:]]
        assert tops == pytest.approx(expected.max(axis=1))


def test_a_stream_joins_to_the_whole_answer_and_never_shows_a_stop_string(server):
    body = {"messages": HELLO, "max_tokens": 40, "seed": 3, "logprobs": True, "top_logprobs": 2}
    text = server(CHAT, body)["choices"][0]["message"]["content"]
    body["stop"] = [text[30:39], "never there"]
    whole = server(CHAT, body)
    (choice,) = whole["choices"]
    assert choice["message"]["content"] == text[: text.index(text[30:39])]
    *chunks, usage = server.chunks(CHAT, body | {"stream_options": {"include_usage": True}})
    parts = [chunk["choices"][0] for chunk in chunks]
    assert "".join(p["delta"].get("content", "") for p in parts) == choice["message"]["content"]
    scores = [entry for p in parts if p["logprobs"] for entry in p["logprobs"]["content"]]
    assert scores == choice["logprobs"]["content"]
    assert [p["finish_reason"] for p in parts] == [None] * (len(parts) - 1) + ["stop"]
    assert usage["usage"]["completion_tokens"] == whole["usage"]["completion_tokens"] < 40


def test_biases_and_penalties_change_the_choice(server):
    def ids(**fields):
        body = {"prompt": "A", "temperature": 0, "max_tokens": 60, "return_token_ids": True}
        return server(COMPLETIONS, body | fields)["choices"][0]["token_ids"]

    assert ids(logit_bias={"70": 100}) == [70] * 60
    assert ids(logit_bias={"70": 100}, stop_token_ids=[70]) == [70]
    for penalty in ("presence_penalty", "frequency_penalty"):
        assert len(set(ids(**{penalty: 2}))) > len(set(ids())) > len(set(ids(**{penalty: -2})))


def mixed_request(rng):
    words = ["the", "cat", "sat", "on", "a", "mat", "and", "then", "ran", "to", "see", "him"]
    text = "Once upon a time " * rng.choice([0, 12]) + " ".join(
        rng.choices(words, k=rng.randint(1, 60))
    )
    body = {"max_tokens": rng.randint(1, 40), "return_token_ids": True, "seed": rng.randrange(99)}
    body["temperature"] = rng.choice([0, 0.8])
    if rng.random() < 0.5:
        return CHAT, body | {"messages": [{"role": "user", "content": text}], "logprobs": True}
    return COMPLETIONS, body | {"prompt": text, "logprobs": 1, "echo": rng.random() < 0.2}


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (DEMO, ["--draft", "mtp", "--draft-tau", 0]),
        ("fixture:tiny-dense", ["--draft-model", "fixture:tiny-dense", "--draft-tau", 0]),
        (DEMO, ["--slots", 3, "--prefix-cache", 1, "--single-steps", "--draft", "none"]),
    ],
)
def test_requests_under_load_get_the_bits_that_they_get_alone(plangate, model, flags):
    rng = random.Random(1)
    requests = [mixed_request(rng) for _ in range(200)]
    plain = ["--chat-template", TEMPLATE]
    with serving(
        plangate, model, *plain, "--draft", "none", "--slots", 1, "--prefix-cache", 0
    ) as server:
        alone = [server(*request) for request in requests]
    with serving(plangate, model, *plain, *flags) as server, ThreadPoolExecutor(16) as clients:

        def ask(number):
            if number % 5 == 0:
                path, body = requests[number - 1]
                with server.begin(path, body | {"stream": True, "max_tokens": 300}) as leaving:
                    leaving.recv(number % 2)
            return server(*requests[number])

        for one, crowded in zip(alone, clients.map(ask, range(200)), strict=True):
            assert crowded["choices"] == one["choices"]
            assert crowded["system_fingerprint"] == one["system_fingerprint"]
        assert server.metric("reused_tokens_total") > 0
        assert server.metric("cancelled_total") > 0
        assert (server.metric("accepted_drafts_total") > 0) == flags[0].startswith("--draft")


def test_the_oracle_can_stand_behind_it(server, plangate):
    body = {"prompt": "Once", "max_tokens": 5, "seed": 1, "logprobs": 3, "echo": True}
    with serving(plangate, DEMO, "--target", "oracle", "--draft", "none") as oracle:
        assert oracle(COMPLETIONS, body)["choices"] == server(COMPLETIONS, body)["choices"]
        assert oracle(CHAT, {"messages": HELLO}, 400)["error"]["code"] == "template-missing"


def test_a_hybrid_s_next_turn_reuses_the_last_though_its_thinking_is_dropped(server):
    messages = [{"role": "user", "content": "Tell me of the sea. " * 40}]
    body = {"max_tokens": 8, "chat_template_kwargs": {"enable_thinking": True}}
    first = server(CHAT, body | {"messages": messages})
    assert first["choices"][0]["message"]["reasoning_content"]
    settled = server("/tokenize", {"messages": messages, "add_generation_prompt": False})["count"]
    messages += [{"role": "assistant", "content": "so</think>Waves."}, *HELLO]
    usage = server(CHAT, body | {"messages": messages})["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == settled


def test_the_fingerprint_follows_what_decides_an_answer(server, plangate):
    def fingerprint(served):
        return served(COMPLETIONS, {"prompt": "A", "max_tokens": 1})["system_fingerprint"]

    for flags in (["--kv", "f32"], ["--weights", "i4"]):
        with serving(plangate, DEMO, "--chat-template", TEMPLATE, *flags) as other:
            assert fingerprint(other) != fingerprint(server)


def test_the_tokenizer_routes_go_both_ways(server):
    tokens = server("/tokenize", {"prompt": "Æsop's fox"})["tokens"]
    assert server("/detokenize", {"tokens": tokens})["prompt"] == "Æsop's fox"
    assert server("/tokenizer_info")["chat_template"] == TEMPLATE.read_text()


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, "response_format"),
        ({"grammar": "root ::= x"}, "grammar"),
        ({"temprature": 0}, "temprature"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "NaN"}, "temperature"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"logit_bias": {"1024": 1}}, "logit_bias.1024"),
        ({"n": 0}, "n"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "end", "content": ""}]}, "messages[0].role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
            "messages[0].content[0].type",
        ),
    ],
)
def test_a_field_that_cannot_be_honoured_is_named(server, fields, param):
    error = server(CHAT, {"messages": HELLO} | fields, 400)["error"]
    assert (error["code"], error["param"]) == ("request-invalid", param)
    assert param in error["message"]


def test_fields_that_change_nothing_are_taken(server):
    harmless = {"user": "a", "stop": None, "response_format": {"type": "text"}, "best_of": 1}
    server(CHAT, {"messages": HELLO, "max_tokens": 1, "model": "any", "other": None} | harmless)


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        (CHAT, b"{", 400, "json-invalid"),
        (CHAT, b'{"messages": "\xff"}', 400, "json-invalid"),
        (CHAT, b"[" * 100_000, 400, "json-invalid"),
        (CHAT, b" " * (9 << 20), 413, "body-too-large"),
        (CHAT, None, 405, "method-not-allowed"),
        (CHAT, {"messages": HELLO, "max_tokens": 1024}, 400, "context-exceeded"),
        (
            CHAT,
            {"messages": [*HELLO, {"role": "system", "content": ""}]},
            400,
            "conversation-refused",
        ),
        (COMPLETIONS, {"prompt": ""}, 400, "prompt-empty"),
        (COMPLETIONS, {"prompt": [1024]}, 400, "request-invalid"),
        ("/v1/embeddings", {}, 404, "route-unknown"),
        ("/health?" + "a" * 20_000, None, 431, "headers-too-large"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_named_error(server, path, body, status, code):
    assert server(path, body, status)["error"]["code"] == code
    assert server("/health") == {"status": "ok"}


def test_it_speaks_http_as_plain_clients_do(server):
    with server.connect(b"GET /health HTTP/1.1\r\n\r\nGET /health HTTP/1.0\r\n\r\n") as two:
        assert two.makefile("rb").read().count(b'"ok"') == 2
    with server.connect(b"hello\r\n\r\n") as wrong:
        assert b" 400 " in wrong.recv(100)
    head = b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
    with server.connect(head) as waiting:
        assert b" 100 " in waiting.recv(100)
        waiting.sendall(b'e\r\n{"prompt":"a"}\r\n0\r\n\r\n')
        assert b" 200 " in waiting.recv(100)


def test_it_is_closed_unless_asked(server, plangate):
    assert server.url.startswith("http://127.0.0.1:")
    with server.open("/v1/models", Origin="http://localhost:3000") as response:
        assert "Access-Control-Allow-Origin" not in response.headers
    assert plangate.refused("serve", DEMO, "--port", server.port) == "listen-failed"
    with serving(plangate, DEMO, "--api-key", "k3y", "--cors", "*", "--alias", "mine") as keyed:
        keyed("/health")
        for path in ("/v1/models", "/metrics", COMPLETIONS):
            keyed(path, status=401)
            keyed(path, status=401, Authorization="Bearer k3x")
        assert keyed("/v1/models", Authorization="Bearer k3y")["data"][0]["id"] == "mine"
        with keyed.open(CHAT, method="OPTIONS") as response:
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (204, "*")


def test_a_full_queue_is_a_503_and_a_client_that_leaves_frees_its_slot(plangate):
    short = {"prompt": [1], "max_tokens": 1}
    with serving(plangate, "fixture:tiny", "--slots", 1, "--queue", 1) as server:
        quiet = LONG | {"stream": False}
        with server.begin(COMPLETIONS, LONG), server.begin(COMPLETIONS, quiet) as untidy:
            assert eventually(lambda: server.metric("prompts_waiting") > 32)
            assert server(COMPLETIONS, short, 503)["error"]["code"] == "queue-full"
            untidy.sendall(b"\r\n")
        assert eventually(lambda: server.metric("cancelled_total") == 2)
        assert eventually(
            lambda: server.metric("slots_busy") + server.metric("prompts_waiting") == 0
        )
        assert server.metric("generated_tokens_total") < 32 * 4000
        for _ in range(50):
            server(COMPLETIONS, short)


def test_idle_connections_time_out_and_keep_nobody_out(server, plangate):
    idle = [server.connect() for _ in range(520)]
    assert server("/health") == {"status": "ok"}
    assert idle[0].recv(1) == b""
    for connection in idle:
        connection.close()
    with (
        serving(plangate, DEMO, "--idle-timeout", 0.2) as quick,
        quick.connect() as silent,
        quick.connect(b"POST /tokenize HTTP/1.1\r\nA") as slow,
    ):
        assert silent.recv(1) == b""
        assert b" 408 " in slow.recv(100)


def test_a_slow_reader_gets_all_of_a_long_answer(plangate):
    body = {"prompt": [[5] * 1000] * 24, "max_tokens": 0, "echo": True, "logprobs": 20}
    with (
        serving(plangate, "fixture:tiny-dense", "--idle-timeout", 1) as server,
        server.open(COMPLETIONS, body) as response,
    ):
        received = 0
        while piece := response.read(1 << 16):
            received += len(piece)
            time.sleep(0.015)
        assert received == int(response.headers["Content-Length"]) > 10 << 20


def test_sigterm_lets_a_running_request_finish(plangate):
    with serving(plangate, "fixture:tiny") as server, server.connect() as idle:
        with server.open(COMPLETIONS, LONG | {"n": 2, "max_tokens": 1500}) as response:
            server.process.terminate()
            assert idle.recv(1) == b""
            text = response.read().decode()
        assert text.count('"finish_reason":"length"') == 2
        assert text.endswith("data: [DONE]\n\n")
        assert server.process.wait(60) == 0


def test_a_lost_target_fails_its_requests_and_is_opened_again(plangate):
    short = {"prompt": [1], "max_tokens": 5, "seed": 1}
    target = ["--target", f"exec:{plangate.worker} cpu"]
    with Family(plangate.env) as family, serving(plangate, "fixture:tiny", *target) as server:
        before = server(COMPLETIONS, short)["choices"]
        with server.open(COMPLETIONS, LONG | {"n": 2}) as response:
            for pid, program in family.members().items():
                if program == "plangate-worker":
                    os.kill(pid, signal.SIGKILL)
            last = response.read().decode().split("data: ")[-1]
        assert json.loads(last)["error"]["type"] == "server_error"
        assert server(COMPLETIONS, short)["choices"] == before
        assert server.metric("target_failures_total") == 1


def test_memory_stays_level_over_ten_thousand_requests(plangate):
    rng = random.Random(2)

    def ask(number):
        path, body = requests[number]
        if number % 20 == 0:
            server(path, json.dumps(body).encode()[:-9], 400)
        elif number % 20 == 1:
            server.begin(path, body | {"stream": True}).close()
        else:
            server(path, body | {"max_tokens": 3})

    requests = [mixed_request(rng) for _ in range(10_000)]
    with serving(plangate, "fixture:tiny-dense", "--chat-template", TEMPLATE) as server:
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(ask, range(1000)))
            early = server.resident_kib()
            list(clients.map(ask, range(1000, 10_000)))
        print(f"{early} KiB after 1,000 requests, and {server.resident_kib()} after 10,000")
        assert server.resident_kib() < early * 1.05
