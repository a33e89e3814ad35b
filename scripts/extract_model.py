# SPDX-License-Identifier: Apache-2.0
"""Exports a Hugging Face vision, audio or vision-language model as .pt2 components.

    extract_model.py MODEL_OR_REGISTER -o DIR [--calibration FOLDER] [--evaluation FOLDER]

docs/graphs.md describes model_register.yaml, and the graphs.json that this writes. If it fails, its
last line of standard output says why.
"""

from __future__ import annotations

import argparse
import json
import sys
import wave
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

try:
    import numpy as np
    import torch
    import transformers
    import yaml
    from PIL import Image
    from safetensors.torch import save_file
except ImportError as missing:
    print(missing)
    sys.exit(2)

Tensors = dict[str, Any]
TASKS = {
    "IMAGE_CLASSIFICATION": "VISION",
    "IMAGE_FEATURE_EXTRACTION": "VISION",
    "SPEECH_RECOGNITION": "AUDIO",
    "IMAGE_TEXT_TO_TEXT": "VISION_LANGUAGE",
}
DEFAULT_TOKENS = 16
NOISE_SAMPLES = 2


class RefusalError(Exception):
    pass


@dataclass
class Register:
    model: str
    task: str = ""
    inputs: dict[str, tuple[list[int], str]] = field(default_factory=dict)

    def take(self, name: str, shape: list[int], dtype: str = "float32") -> list[int]:
        """An input's shape: the registered one, or else the model's own."""
        given, given_dtype = self.inputs.pop(name, (shape, dtype))
        if len(given) != len(shape) or given_dtype not in ("", dtype):
            raise RefusalError(f"{name} must be {dtype}, with {len(shape)} dimensions like {shape}")
        return given


@dataclass
class Extraction:
    # In order. Each takes its inputs by name, and its output may be a later one's input.
    components: dict[str, tuple[Callable[..., Any], list[str], str]]
    owner: Any
    # From a file, or from None for noise: the inputs that no component makes.
    sample: Callable[[Path | None], Tensors]
    description: dict[str, Any] = field(default_factory=dict)


def read_register(given: str) -> Register:
    path = Path(given)
    if path.suffix not in (".yaml", ".yml") or path.is_dir():
        return Register(given)
    keys = yaml.safe_load(path.read_bytes())
    known = {"model", "domain", "task", "pipeline", "inputs", "default_dtype"}
    if not isinstance(keys, dict) or "model" not in keys or set(keys) - known:
        raise RefusalError(f"{path} must have `model`, and only the keys {sorted(known)}")
    task = str(keys.get("task") or "").upper()
    domain = str(keys.get("domain") or TASKS.get(task, "")).upper()
    if task and TASKS.get(task) != domain:
        raise RefusalError(f"{path}: the tasks, with their domains, are {TASKS}")
    if keys.get("pipeline") not in (None, "forward", "generate"):
        raise RefusalError(f"{path}: pipeline must be forward or generate")
    beside = path.parent / str(keys["model"])
    register = Register(str(beside) if beside.exists() else keys["model"], task)
    for name, entry in (keys.get("inputs") or {}).items():
        record = entry if isinstance(entry, dict) else {"shape": entry}
        shape = record.get("shape")
        whole = isinstance(shape, list) and all(isinstance(n, int) and n > 0 for n in shape)
        if not whole or set(record) - {"shape", "dtype"}:
            raise RefusalError(
                f"{path}: {name} needs a shape of positive numbers, and only a dtype"
            )
        dtype = str(record.get("dtype") or keys.get("default_dtype") or "")
        register.inputs[name] = (list(shape or []), dtype)
    return register


def pixels(shape: list[int]) -> Callable[[Path | None], Tensors]:
    return lambda _: {"pixel_values": torch.randn(shape)}


def from_timm(register: Register) -> Extraction:
    import timm

    source = "local-dir:" if Path(register.model).is_dir() else "hf-hub:"
    model = timm.create_model(source + register.model, pretrained=True).eval()
    data = timm.data.resolve_model_data_config(model)
    shape = register.take("pixel_values", [1, *data["input_size"]])
    steps = {
        "shorter_side": int(max(shape[2:]) / data["crop_pct"]),
        "filter": data["interpolation"],
        "mean": data["mean"],
        "std": data["std"],
    }
    description: dict[str, Any] = {"preprocessing": steps}
    if subset := timm.data.infer_imagenet_subset(model):
        names = timm.data.ImageNetInfo(subset)
        description["labels"] = [names.index_to_description(i) for i in range(names.num_classes())]
    return Extraction({"main": (model, ["pixel_values"], "")}, model, pixels(shape), description)


def preprocessing_of(name: str, shape: list[int]) -> dict[str, Any]:
    """The image processor's steps, with its class's defaults for what its file leaves out."""
    try:
        settings = transformers.AutoImageProcessor.from_pretrained(name).to_dict()
    except OSError:
        return {}
    size = settings.get("size") or {}
    shorter = size.get("shortest_edge") or 0
    if settings.get("crop_pct"):
        # ConvNeXt stretches an image to 384 or more, and crops only a smaller one.
        stretches = "ConvNext" in settings["image_processor_type"] and shorter >= 384
        shorter = 0 if stretches else int(max(shape[2:]) / settings["crop_pct"])
    elif settings.get("do_center_crop") and not shorter:
        shorter = size["height"]
    normalises = settings.get("do_normalize")
    mean = np.broadcast_to(settings["image_mean"] if normalises else 0, shape[1])
    deviation = np.broadcast_to(settings["image_std"] if normalises else 1, shape[1])
    if settings.get("include_top"):
        deviation = deviation * settings["image_std"]
    scale = 255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1)
    offset = 1 if settings.get("do_rescale") and settings.get("rescale_offset") else 0
    filters = {Image.Resampling.BICUBIC: "bicubic", Image.Resampling.NEAREST: "nearest"}
    steps = {
        "shorter_side": shorter,
        "filter": filters.get(settings.get("resample"), "bilinear"),
        "mean": ((mean + offset) / scale).tolist(),
        "std": (deviation / scale).tolist(),
        "bgr": bool(settings.get("do_flip_channel_order")),
        "crop_rounds_down": shorter != 0,
    }
    return {"preprocessing": steps}


def file_of(name: str, file: str) -> str:
    return str(transformers.utils.cached_file(name, file))


def load(kind: Any, name: str) -> Any:
    return kind.from_pretrained(name, dtype=torch.float32).eval()


def image_shape(register: Register, config: Any) -> list[int]:
    side = getattr(config, "image_size", 224)
    return register.take("pixel_values", [1, config.num_channels, side, side])


def vision(register: Register) -> Extraction:
    classifies = register.task == "IMAGE_CLASSIFICATION"
    kind = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    model = load(kind, register.model)
    shape = image_shape(register, model.config)
    description = preprocessing_of(register.model, shape)
    if classifies:
        description["labels"] = [label for _, label in sorted(model.config.id2label.items())]
    component = (lambda images: model(images)[0], ["pixel_values"], "")
    return Extraction({"main": component}, model, pixels(shape), description)


def read_speech(path: Path, rate: int) -> Any:
    with wave.open(str(path)) as sound:
        if sound.getsampwidth() != 2 or sound.getframerate() != rate:
            raise RefusalError(f"{path} must be 16-bit PCM at {rate} Hz")
        frames = np.frombuffer(sound.readframes(sound.getnframes()), "i2")
        return frames.reshape(-1, sound.getnchannels()).mean(axis=1, dtype="f4") / 32768


def speech(register: Register) -> Extraction:
    model = load(transformers.AutoModelForSpeechSeq2Seq, register.model)
    config = model.config
    shape = register.take(
        "input_features", [1, config.num_mel_bins, 2 * config.max_source_positions]
    )
    ids_shape = register.take("input_ids", [shape[0], DEFAULT_TOKENS], "int64")

    def encode(features: Any) -> Any:
        return model.model.encoder(features)[0]

    def decode(ids: Any, encoded: Any) -> Any:
        hidden = model.model.decoder(ids, encoder_hidden_states=encoded, use_cache=False)[0]
        return model.proj_out(hidden)

    def sample(path: Path | None) -> Tensors:
        """The decoder's ids are its own greedy transcript."""
        features = torch.randn(shape) / 2
        if path:
            extractor = transformers.AutoFeatureExtractor.from_pretrained(register.model)
            rate = extractor.sampling_rate
            made = extractor(read_speech(path, rate), sampling_rate=rate, return_tensors="pt")
            features = made.input_features.expand(shape)
        ids = torch.full(ids_shape, config.decoder_start_token_id)
        encoded = encode(features)
        for at in range(1, ids_shape[1]):
            ids[:, at] = decode(ids[:, :at], encoded)[:, -1].argmax(-1)
        return {"input_features": features, "input_ids": ids}

    components: dict[str, tuple[Callable[..., Any], list[str], str]] = {
        "encoder": (encode, ["input_features"], "encoder_hidden_states"),
        "decoder": (decode, ["input_ids", "encoder_hidden_states"], ""),
    }
    return Extraction(components, model, sample)


def vision_language(register: Register) -> Extraction:
    model = load(transformers.AutoModelForImageTextToText, register.model)
    shape = image_shape(register, model.config.vision_config)
    ids_shape = register.take("input_ids", [shape[0], DEFAULT_TOKENS], "int64")

    def encode(images: Any) -> Any:
        features = model.model.get_image_features(images)
        features = getattr(features, "pooler_output", features)
        return features if isinstance(features, torch.Tensor) else torch.stack(list(features))

    def answer(ids: Any, features: Any) -> Any:
        """The image's tokens come before the text's."""
        embedded = torch.cat([features, model.get_input_embeddings()(ids)], dim=1)
        return model.lm_head(model.model.language_model(inputs_embeds=embedded, use_cache=False)[0])

    def sample(path: Path | None) -> Tensors:
        images = torch.randn(shape)
        if path:
            processor = transformers.AutoImageProcessor.from_pretrained(register.model)
            made = processor(Image.open(path).convert("RGB"), return_tensors="pt")
            images = made.pixel_values.expand(shape)
        words = model.config.text_config.vocab_size
        return {"pixel_values": images, "input_ids": torch.randint(words, ids_shape)}

    components: dict[str, tuple[Callable[..., Any], list[str], str]] = {
        "image_encoder": (encode, ["pixel_values"], "image_features"),
        "language_model": (answer, ["input_ids", "image_features"], ""),
    }
    return Extraction(components, model, sample, preprocessing_of(register.model, shape))


def open_model(register: Register) -> Extraction:
    config = json.loads(Path(file_of(register.model, "config.json")).read_text())
    if "pretrained_cfg" in config:
        return from_timm(register)
    if not register.task:
        classifies = "ImageClassification" in str(config.get("architectures"))
        register.task = (
            "SPEECH_RECOGNITION"
            if "num_mel_bins" in config
            else "IMAGE_TEXT_TO_TEXT"
            if "vision_config" in config
            else "IMAGE_CLASSIFICATION"
            if classifies
            else "IMAGE_FEATURE_EXTRACTION"
        )
    by_domain = {"VISION": vision, "AUDIO": speech, "VISION_LANGUAGE": vision_language}
    return by_domain[TASKS[register.task]](register)


def export(extraction: Extraction, name: str, inputs: Tensors, path: Path) -> None:
    function, names, _ = extraction.components[name]

    def forward(_: Any, **given: Any) -> Any:
        return function(*(given[each] for each in names))

    module = type("Component", (torch.nn.Module,), {"forward": forward})()
    module.model = extraction.owner
    program = torch.export.export(module, (), {each: inputs[each] for each in names})
    torch.export.save(program, path)


def with_intermediates(extraction: Extraction, inputs: Tensors) -> Tensors:
    for function, names, output in extraction.components.values():
        if output:
            inputs[output] = function(*(inputs[each] for each in names))
    return inputs


def save_samples(extraction: Extraction, folder: Path | None, stem: Path) -> None:
    files: list[Path | None] = [None] * NOISE_SAMPLES
    if folder:
        suffixes = (".wav", ".png", ".jpg", ".jpeg")
        files = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in suffixes]
    if not files:
        raise RefusalError(f"{folder} holds no WAV, PNG or JPEG file")
    samples = [with_intermediates(extraction, extraction.sample(file)) for file in files]
    joined = {name: torch.cat([each[name] for each in samples]).contiguous() for name in samples[0]}
    save_file(joined, f"{stem}{'' if folder else '_noise'}.safetensors")


def extract(arguments: argparse.Namespace) -> None:
    register = read_register(arguments.model)
    extraction = open_model(register)
    if register.inputs:
        raise RefusalError(f"the model has no input {', '.join(register.inputs)}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    inputs = with_intermediates(extraction, extraction.sample(None))
    files = {name: f"{name}.pt2" for name in extraction.components}
    for name, file in files.items():
        export(extraction, name, inputs, arguments.output / file)
    # plangate reads images itself, but cannot run one component to get the next one's input.
    if len(files) > 1:
        for use in ("calibration", "evaluation"):
            save_samples(extraction, getattr(arguments, use), arguments.output / use)
    listing = {"format": "plangate.graphs", "version": 1, "components": files}
    text = json.dumps(listing | extraction.description, indent=1)
    (arguments.output / "graphs.json").write_text(text + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face id or folder, or a model_register.yaml")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--calibration", type=Path, help="a folder of WAV files or images")
    parser.add_argument("--evaluation", type=Path, help="another")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    try:
        extract(parser.parse_args())
    except Exception as error:
        print(" ".join(str(error).split())[:600] or type(error).__name__)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
