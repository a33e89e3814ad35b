#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Draws seeded tiny tokenizers, and requires that plangate matches transformers or refuses by name.

It needs transformers, sentencepiece and protobuf, and no torch. Install them outside the checkout:

    python3 -m venv ~/venv && ~/venv/bin/pip install transformers==5.17.0 sentencepiece protobuf
    ~/venv/bin/python scripts/compare_tokenizers.py build/bin/plangate --count 500

The exit status is 1 if any ids differ, or if more than 5% of the tokenizers are refused.
"""

from __future__ import annotations

import argparse
import importlib
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MARK = "▁"
MOST_REFUSED = 0.05
PLAIN = ["the", "The", "then", "mill", "still", "a", "it's", "WE'LL", "12", "2048", "_", ".", "<"]
SPACES = [" ", " ", " ", " ", "  ", "   ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u180e", "\u3000"]
# Unnormalised text, case folding, and letters, digits and marks of Unicode 10 to 16.
ODD = [
    *("é", "e\u0301", "港口", "🌊", "'\u017f", "²", "\u0663", MARK, "\u200d", "\x7f", "$+"),
    *("\U00011f04", "\U000105c0", "\U00011f50", "\U0002ebf0", "\U0001fae9", "a\u1df8\u0323"),
]
ADDED = ["<s>", "</s>", "<|end|>", "<|endoftext|>", "<x>", "<x><y>", "y>", "mill", "  ", "\n", "é"]
PATTERNS = [
    r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+(?!\S)|\s+",
    r"[\p{Lu}\p{M}]*[\p{Ll}\p{Lo}\p{M}]+|\p{S}+",
    r"\w+|[^\w\s]+",
    r"\p{N}{1,3}+",
    r"\h+|\s+$",
    r"[\p{L}&&[^a-m]]+",
    r"(?=(\d{3})+(?!\d))",
    r"(?m:.{1,5})",
    r"\p{Han}|\b",
    r"l*",
]
BEHAVIOURS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
BYTE_CLASSES = ["GPT2Tokenizer", "GPTNeoXTokenizerFast", "Qwen2Tokenizer", "Qwen3_5Tokenizer"]
CHARACTER_CLASSES = ["LlamaTokenizer", "LlamaTokenizerFast", "GemmaTokenizer", "CodeLlamaTokenizer"]
BYTE_FAMILIES = ["llama", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "gpt2", "phi3", "bitnet"]
CHARACTER_FAMILIES = ["llama", "mistral", "phi3", "gemma3_text"]


def printable_bytes() -> list[str]:
    spare = iter(range(256, 512))
    return [chr(b if 32 < b < 127 or (b > 160 and b != 173) else next(spare)) for b in range(256)]


class Draw:
    """One tokenizer's files, and texts to try."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.layout = self.rng.choice(["bytes"] * 3 + ["characters"] * 3 + ["model"] * 2 + ["txt"])
        self.byte_level = self.layout in ("bytes", "txt")
        self.controls = self.rng.sample(ADDED[:4], self.rng.randint(0, 3))
        self.pieces, self.merges = self.vocabulary()
        self.added = self.added_tokens()

    def maybe(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def text(self, words: int, added: list[str]) -> str:
        kinds = [PLAIN, PLAIN, SPACES, SPACES, ODD, *([added] if added else [])]
        return "".join(self.rng.choice(self.rng.choice(kinds)) for _ in range(words))

    def vocabulary(self) -> tuple[list[str], list[list[str]]]:
        """Merges join random neighbours of a text, so they cross every kind of boundary."""
        text = self.text(250, ADDED)
        if self.byte_level:
            alphabet = printable_bytes()
            symbols = [alphabet[byte] for byte in text.encode()]
        else:
            symbols = list(text.replace(" ", MARK))
            alphabet = sorted(set(symbols))
            alphabet += [f"<0x{byte:02X}>" for byte in range(self.rng.choice([0, 232, 256, 256]))]
        missing = self.rng.sample(sorted(set(symbols) - {MARK}), self.rng.choice([0, 0, 4]))
        pieces = ["<unk>", *self.controls, *(each for each in alphabet if each not in missing)]
        merges = []
        for _ in range(300):
            at = self.rng.randrange(len(symbols) - 1)
            pair = symbols[at : at + 2]
            if set(pair) & set(missing):
                continue
            symbols[at : at + 2] = ["".join(pair)]
            merges.append(pair)
            pieces.append("".join(pair))
        return list(dict.fromkeys(pieces)), merges

    def added_tokens(self) -> dict[int, Json]:
        tokens = {}
        fresh = len(self.pieces)
        for content in dict.fromkeys(
            self.controls + self.rng.sample(ADDED, self.rng.randint(0, 4))
        ):
            known = content in self.pieces
            tokens[self.pieces.index(content) if known else fresh] = {
                "content": content,
                "special": self.maybe(),
                **{
                    key: self.maybe(0.2)
                    for key in ["lstrip", "rstrip", "single_word", "normalized"]
                },
            }
            fresh += not known
        return tokens

    def splits(self) -> list[Json]:
        steps: list[Json] = []
        for _ in range(self.rng.choice([0, 1, 1, 2])):
            pattern = (
                {"Regex": self.rng.choice(PATTERNS)}
                if self.maybe(0.8)
                else {"String": self.rng.choice([" ", ".", "ll"])}
            )
            behaviour = self.rng.choice(BEHAVIOURS) if self.maybe() else "Isolated"
            steps.append(
                {
                    "type": "Split",
                    "pattern": pattern,
                    "behavior": behaviour,
                    "invert": self.maybe(0.3),
                }
            )
        if self.maybe(0.2):
            steps.append({"type": "Digits", "individual_digits": self.maybe()})
        return steps

    def steps(self) -> tuple[list[Json], list[Json]]:
        normalizers: list[Json] = [{"type": "NFC"}] if self.maybe(0.3) else []
        if self.maybe(0.01):
            normalizers.append({"type": "Lowercase"})
        if self.byte_level:
            splits, prefix = self.splits(), self.maybe(0.3)
            regex = self.maybe() and not (splits and prefix)
            last = {"add_prefix_space": prefix, "use_regex": regex, "trim_offsets": self.maybe()}
            return normalizers, [*splits, {"type": "ByteLevel", **last}]
        if self.maybe():
            scheme = self.rng.choice(["always", "first", "never"])
            first = {"replacement": MARK, "prepend_scheme": scheme, "split": self.maybe()}
            return normalizers, [{"type": "Metaspace", **first}, *self.splits()]
        if self.maybe(0.7):
            normalizers.append({"type": "Prepend", "prepend": MARK})
        if self.maybe(0.9):
            normalizers.append({"type": "Replace", "pattern": {"String": " "}, "content": MARK})
        return normalizers, self.splits()

    def template(self) -> Json | None:
        if self.maybe(0.3):
            return None
        token = {"SpecialToken": {"id": "end", "type_id": 0}}
        text, other = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        return {
            "type": "TemplateProcessing",
            "single": [token] * self.rng.randint(0, 2) + [text] + [token] * self.maybe(0.3),
            "pair": [text, other],
            "special_tokens": {"end": {"id": "end", "ids": [1], "tokens": [self.pieces[1]]}},
        }

    def tokenizer_json(self) -> Json:
        normalizers, pre_tokenizers = self.steps()
        as_text = self.maybe()
        return {
            "version": "1.0",
            "added_tokens": [{"id": number, **token} for number, token in self.added.items()],
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizers},
            "post_processor": self.template(),
            "model": {
                "type": "BPE",
                "unk_token": "<unk>" if self.maybe(0.7) else None,
                **{key: self.maybe() for key in ["fuse_unk", "byte_fallback", "ignore_merges"]},
                "vocab": {piece: number for number, piece in enumerate(self.pieces)},
                "merges": [" ".join(pair) if as_text else pair for pair in self.merges],
            },
        }

    def sentencepiece_model(self) -> bytes:
        model = importlib.import_module("sentencepiece.sentencepiece_model_pb2").ModelProto()
        model.trainer_spec.model_type = 2
        model.trainer_spec.byte_fallback = "<0xFF>" in self.pieces
        model.trainer_spec.bos_id = model.trainer_spec.eos_id = -1
        model.normalizer_spec.remove_extra_whitespaces = self.maybe()
        for number, piece in enumerate(self.pieces):
            kind = self.rng.choice([3, 3, 4]) if piece in self.controls else 1
            model.pieces.add(piece=piece, score=-number, type=kind if number else 2)
        return bytes(model.SerializeToString())

    def roles(self, tagged: bool) -> Json:
        roles: Json = {}
        for role in ["bos_token", "eos_token", "pad_token"] + ["image_token"] * tagged:
            content = self.rng.choice(ADDED[:6])
            rich = {"content": content, "rstrip": self.maybe(), "normalized": self.maybe()}
            if self.maybe(0.4):
                tag = {"__type": "AddedToken"} if tagged else {}
                roles[role] = self.rng.choice([content, content, None, rich | tag])
        if self.maybe(0.3):
            key = self.rng.choice(["additional_special_tokens", "extra_special_tokens"])
            roles[key] = self.rng.sample(ADDED, 2)
        return roles

    def files(self) -> dict[str, Json | bytes]:
        settings = self.roles(tagged=True)
        for key in ["add_bos_token", "add_eos_token", "add_prefix_space", "legacy"]:
            if self.maybe():
                settings[key] = self.maybe()
        settings["split_special_tokens"] = self.maybe(0.15)
        classes = BYTE_CLASSES if self.byte_level else CHARACTER_CLASSES
        if self.layout == "txt":  # transformers gives Qwen3_5Tokenizer no pieces from vocab.json.
            classes = classes[:-1]
        as_written = self.layout != "txt" and self.maybe(0.15 if self.layout == "model" else 0.55)
        name = "PreTrainedTokenizerFast" if as_written else self.rng.choice(classes)
        files: dict[str, Json | bytes] = {"tokenizer_config.json": settings}
        if self.layout != "txt" and self.maybe(0.4):
            family = self.rng.choice(BYTE_FAMILIES if self.byte_level else CHARACTER_FAMILIES)
            files["config.json"] = {"model_type": family}
        if "config.json" not in files or self.maybe(0.8):
            settings["tokenizer_class"] = name
        if self.maybe():
            settings["added_tokens_decoder"] = self.added
        if self.maybe(0.3):
            files["special_tokens_map.json"] = self.roles(tagged=False)
        if self.maybe(0.4):
            files["added_tokens.json"] = {t["content"]: n for n, t in self.added.items()}
        if self.layout == "model":
            files["tokenizer.model"] = self.sentencepiece_model()
        elif self.layout == "txt":
            files["vocab.json"] = {piece: number for number, piece in enumerate(self.pieces)}
            lines = ["#version: 0.2", *(" ".join(pair) for pair in self.merges), ""]
            files["merges.txt"] = "\n".join(lines).encode()
        else:
            files["tokenizer.json"] = self.tokenizer_json()
        return files


def compare(program: str, seed: int, folder: Path, goldens: list[Json]) -> tuple[str, str]:
    """The outcome, and what there is to say of it."""
    draw = Draw(seed)
    folder.mkdir(parents=True)
    for name, content in draw.files().items():
        raw = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / name).write_bytes(raw)
    auto = importlib.import_module("transformers").AutoTokenizer
    trials = [(draw.text(words, ADDED), False) for words in (3, 12, 150)]
    trials.append((draw.text(60, ADDED), True))
    try:
        reference = auto.from_pretrained(folder)
        wanted = [
            reference(text, **({"split_special_tokens": True} if plain else {}))["input_ids"]
            for text, plain in trials
        ]
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic in Rust is no Exception.
        return "failed in transformers", repr(error)[:200]
    for (text, plain), want in zip(trials, wanted, strict=True):
        flags = [f"--prompt={text}", "--json", *["--no-special"] * plain]
        done = subprocess.run(
            [program, "tokenize", folder, *flags], capture_output=True, check=False
        )
        answer = json.loads(done.stdout or "{}")
        if "refused" in answer:
            return "refused", answer["refused"]["detail"]
        if (got := answer.get("ids", [])) != want:
            same = [a == b for a, b in zip(got, want, strict=False)]
            start = max(0, [*same, False].index(False) - 2)
            shown = [reference.convert_ids_to_tokens(ids[start : start + 6]) for ids in (got, want)]
            return (
                "differ",
                f"{got[start : start + 6]} {shown[0]}, not {want[start : start + 6]} {shown[1]}",
            )
    alphabet = printable_bytes()
    files = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
    goldens.append(
        {
            "seed": seed,
            "files": {name: "".join(alphabet[byte] for byte in raw) for name, raw in files.items()},
            "trials": [
                {"text": text, "plain": plain, "ids": want}
                for (text, plain), want in zip(trials, wanted, strict=True)
            ],
        }
    )
    return "match", ""


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", help="the plangate to run")
    parser.add_argument("--count", type=int, default=500, help="tokenizers to draw")
    parser.add_argument("--seed", type=int, default=0, help="of the first; each next adds one")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder to leave them in")
    parser.add_argument(
        "--goldens",
        type=Path,
        metavar="FILE",
        help="write those that match, with transformers' ids",
    )
    args = parser.parse_args()
    importlib.import_module("transformers").logging.set_verbosity_error()
    outcomes: Counter[str] = Counter()
    goldens: list[Json] = []
    with tempfile.TemporaryDirectory(prefix="tokenizers-") as scratch:
        for seed in range(args.seed, args.seed + args.count):
            outcome, detail = compare(
                args.program, seed, (args.keep or Path(scratch)) / str(seed), goldens
            )
            outcomes[outcome] += 1
            if detail:
                print(f"seed {seed}: {outcome}: {detail}", flush=True)
    if args.goldens:
        lines = [json.dumps(each, ensure_ascii=False) + "\n" for each in goldens]
        args.goldens.write_text("".join(lines), encoding="utf-8")
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    failed = outcomes["differ"] or outcomes["refused"] > MOST_REFUSED * args.count
    return 1 if failed or not outcomes["match"] else 0


if __name__ == "__main__":
    sys.exit(main())
