# SPDX-License-Identifier: Apache-2.0
"""lm-eval and guidellm, unpatched, against the server. `ci/full evaluators` installs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import MODEL, ROOT
from servers import serving

TOOLS = Path(sys.executable).parent


def write_tasks(folder):
    words = (ROOT / "gates/experiments/llm/evaluation.txt").read_text().split()
    rows = [
        {
            "start": " ".join(words[at : at + 30]),
            "ends": [" ".join(words[n : n + 6]) for n in (at + 30, at + 3)],
        }
        for at in range(0, 400, 20)
    ]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shared = {"dataset_path": "json", "test_split": "train", "doc_to_text": "start"}
    shared["dataset_kwargs"] = {"data_files": str(folder / "rows.jsonl"), "cache_dir": str(folder)}
    scored = {"output_type": "multiple_choice", "doc_to_choice": "ends", "doc_to_target": 0}
    written = {"output_type": "generate_until", "doc_to_target": "{{ends[0]}}"}
    written["generation_kwargs"] = {"until": ["."], "max_gen_toks": 16, "do_sample": False}
    for name, task in (("scored", scored), ("written", written)):
        (folder / f"{name}.yaml").write_text(json.dumps(shared | task | {"task": name}))


def lm_eval(folder, kind, arguments):
    out = folder / kind
    tasks = ["--tasks", "scored,written", "--include_path", folder, "--log_samples", "-o", out]
    model = ["--model", kind, "--model_args", arguments, "--device", "cpu", "--batch_size", "4"]
    subprocess.run([TOOLS / "lm_eval", *model, *tasks], check=True, cwd=folder)

    def answers(task):
        (path,) = out.rglob(f"samples_{task}_*.jsonl")
        return [json.loads(line)["filtered_resps"] for line in path.read_text().splitlines()]

    return [float(score) for row in answers("scored") for score, _ in row], answers("written")


def test_lm_eval_agrees_with_its_own_transformers_back_end(real, tmp_path):
    write_tasks(tmp_path)
    with serving(real, MODEL, "--weights", "float", "--kv", "f32") as server:
        url = f"base_url={server.url}/v1/completions,tokenizer_backend=remote,num_concurrent=2"
        scores, texts = lm_eval(tmp_path, "local-completions", f"model={MODEL},{url}")
    expected, expected_texts = lm_eval(tmp_path, "hf", f"pretrained={MODEL},dtype=float32")
    print(
        "the largest difference is", max(abs(a - b) for a, b in zip(scores, expected, strict=True))
    )
    assert len(scores) == 40
    assert scores == pytest.approx(expected, abs=1e-3)
    assert texts == expected_texts


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions"])
def test_guidellm_gets_the_lengths_that_it_asks_for(real, tmp_path, route):
    report = tmp_path / "report.json"
    with serving(real, MODEL) as server:
        settings = {
            "--backend": f"kind=openai_http,target={server.url},request_format={route}",
            "--profile": "kind=concurrent,streams=4",
            "--constraint": "kind=max_requests,count=12",
            "--data": "kind=synthetic_text,prompt_tokens=32,output_tokens=16",
            "--output": f"kind=json,path={report}",
        }
        flags = [word for pair in settings.items() for word in pair]
        subprocess.run([TOOLS / "guidellm", "run", *flags], check=True, cwd=tmp_path)
    (benchmark,) = json.loads(report.read_text())["benchmarks"]
    assert benchmark["requests"]["errored"] == []
    assert [each["output_tokens"] for each in benchmark["requests"]["successful"]] == [16] * 12
