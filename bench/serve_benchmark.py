# SPDX-License-Identifier: Apache-2.0
"""Measures a running OpenAI server: its speed under load, its reuse of a prefix, or whether load
changes its answers. docs/results.md has the commands."""

import argparse
import http.client
import json
import math
import random
import shlex
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

CHAT = "/v1/chat/completions"
SENTENCE = "tell me a story about why the old king of a small town ran to see his dog and the sea"
WORDS = SENTENCE.split()
# Student's t at 97.5%, for at least that many rounds.
T_VALUES = {5: 2.776, 9: 2.306, 15: 2.145, 25: 2.064}


def post(port: int, path: str, body: dict[str, Any], leave: bool = False) -> Any:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    with connection.getresponse() as response:
        if response.status != 200:
            raise SystemExit(response.read().decode())
        answer = response.readline() if leave else json.load(response)
    connection.close()
    return answer


def ratio(over: list[float], under: list[float]) -> str:
    logs = [math.log(a / b) for a, b in zip(over, under, strict=True)]
    t = min(value for rounds, value in T_VALUES.items() if rounds <= len(logs))
    middle, half = statistics.mean(logs), t * statistics.stdev(logs) / math.sqrt(len(logs))
    return (
        f"{math.exp(middle):.3f} ({math.exp(middle - half):.3f} to {math.exp(middle + half):.3f})"
    )


def throughput(options: argparse.Namespace) -> None:
    """Generated tokens a second, over the whole time, prompts included."""
    rng = random.Random(0)

    def ours(clients: int) -> float:
        asked = {"max_tokens": options.tokens, "temperature": 0, "ignore_eos": True}
        bodies = [asked | {"prompt": rng.sample(range(1000), 4)} for _ in range(clients)]
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            answers = list(
                pool.map(lambda body: post(options.port, "/v1/completions", body), bodies)
            )
        tokens: int = sum(answer["usage"]["completion_tokens"] for answer in answers)
        return tokens / (time.perf_counter() - start)

    def peer() -> float:
        """By its own clock, which leaves out loading, sampling and HTTP."""
        sizes = ["-npp", "4", "-ntg", str(options.tokens), "-npl", str(options.clients)]
        command = [*shlex.split(options.against), *sizes]
        table = subprocess.run(command, check=True, capture_output=True, text=True)
        rows = [line for line in (table.stdout + table.stderr).splitlines() if line.startswith("|")]
        return int(options.tokens * options.clients) / float(rows[-1].split("|")[9])

    ours(options.clients)
    rounds = [
        (ours(1), ours(options.clients), peer() if options.against else math.nan)
        for _ in range(options.rounds)
    ]
    one, many, theirs = map(list, zip(*rounds, strict=True))
    print(f"1 client: {statistics.median(one):.1f} tokens/s")
    print(f"{options.clients} clients: {statistics.median(many):.1f}, which is {ratio(many, one)}")
    if options.against:
        print(f"the peer: {statistics.median(theirs):.1f}; ours over it, {ratio(many, theirs)}")


def turns(options: argparse.Namespace) -> None:
    """The time to the first token of a second turn, over that of the first."""
    rng = random.Random(0)

    def timed(messages: list[dict[str, str]]) -> float:
        start = time.perf_counter()
        usage = post(options.port, CHAT, {"messages": messages, "max_tokens": 1})["usage"]
        seconds = time.perf_counter() - start
        print(f"{usage['prompt_tokens']} tokens, {usage['prompt_tokens_details']}: {seconds:.4f} s")
        return seconds

    firsts, seconds = [], []
    for _ in range(options.rounds):
        first = {"role": "user", "content": ""}
        while post(options.port, "/tokenize", {"messages": [first]})["count"] < options.tokens:
            first["content"] += " ".join(rng.choices(WORDS, k=8)) + ". "
        firsts.append(timed([first]))
        later = [{"role": "assistant", "content": "I see."}, {"role": "user", "content": "Why?"}]
        seconds.append(timed([first, *later]))
    print("the second turn over the first:", ratio(seconds, firsts))


def sameness(options: argparse.Namespace) -> None:
    """200 greedy and seeded requests: alone, and then among others, some of which are abandoned."""
    rng = random.Random(0)
    requests = []
    for number in range(200):
        text = " ".join(rng.choices(WORDS, k=rng.randint(3, 40)))
        body = {
            "max_tokens": rng.randint(4, options.tokens),
            "seed": number,
            "temperature": number % 2 * 0.8,
        }
        chat = {
            "messages": [{"role": "user", "content": text}],
            "logprobs": True,
            "top_logprobs": 1,
        }
        plain = {"prompt": text, "logprobs": 1}
        requests.append((CHAT, body | chat) if number % 3 else ("/v1/completions", body | plain))

    def answer(number: int, crowded: bool) -> tuple[object, object]:
        if crowded and number % 5 == 0:
            path, body = requests[number - 1]
            post(options.port, path, body | {"stream": True, "max_tokens": 200}, leave=True)
        (choice,) = post(options.port, *requests[number])["choices"]
        return choice.get("message") or choice["text"], choice["logprobs"]

    alone = [answer(number, False) for number in range(200)]
    with ThreadPoolExecutor(options.clients) as pool:
        crowded = list(pool.map(answer, range(200), [True] * 200))
    for index, what in enumerate(["texts", "lists of log-probabilities"]):
        differing = sum(a[index] != b[index] for a, b in zip(alone, crowded, strict=True))
        print(f"{differing} of 200 {what} differ under load")


def main() -> None:
    measures = {"throughput": throughput, "turns": turns, "sameness": sameness}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument(
        "--tokens", type=int, default=32, help="of each reply, or of the first turn"
    )
    parser.add_argument("--rounds", type=int, default=15, choices=range(5, 1000), metavar="N")
    parser.add_argument("--against", help="a llama-batched-bench command, less its sizes")
    options = parser.parse_args()
    measures[options.measure](options)


if __name__ == "__main__":
    main()
