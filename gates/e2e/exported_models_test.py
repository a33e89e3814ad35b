# SPDX-License-Identifier: Apache-2.0
"""Models that PyTorch exports, against PyTorch. ci/models runs these, with its own packages."""

import json
import shutil
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def _this_python(plangate):
    plangate.env["PLANGATE_PYTHON"] = sys.executable
    torch.manual_seed(0)


@pytest.fixture
def run(plangate, tmp_path):
    def infer(model, inputs, *flags):
        safetensors.save_file({k: v.contiguous() for k, v in inputs.items()}, tmp_path / "in")
        plangate("infer", model, "--input", tmp_path / "in", "--output", tmp_path / "out", *flags)
        return safetensors.load_file(tmp_path / "out")["output"]

    return infer


def module(function, **parts):
    made = type("Made", (nn.Module,), {"forward": lambda self, x: function(self, x)})()
    for name, part in parts.items():
        setattr(made, name, part)
    return made.eval()


def attend(mask=None, **options):
    return module(lambda _, x: F.scaled_dot_product_attention(x, x + 1, x * 2, mask, **options))


def tied():
    first, second = nn.Linear(10, 10), nn.Linear(10, 10)
    second.weight = first.weight
    view = nn.Parameter(torch.randn(12, 20)[1:11, ::2].t())
    return module(lambda m, x: m.second(m.first(x)) @ m.view, first=first, second=second, view=view)


def without_gradients(_, x):
    y = x * 2
    with torch.no_grad():
        y.add_(1)
    return y + x


def into_an_output(_, x):
    y = x * 2
    torch.add(x, 1, out=y)
    return y * 3


ZOO = {
    "no_grad": lambda: module(without_gradients),
    "out": lambda: module(into_an_output),
    "wrapping": lambda: module(lambda _, x: ((x * 90).int().to(torch.int8) * 3 + 100).float()),
    "wide": lambda: module(
        lambda _, x: (((x * 900).long() * 6364136223846793005).transpose(1, 2) % 1009).float()
    ),
    "floor_division": lambda: module(lambda _, x: (x * 9).trunc() // 0.1),
    "fills": lambda: module(
        lambda _, x: F.pad((x * 3).long().masked_fill(x > 0, 2.7), (1, 0), value=-1.5) * 1.5
    ),
    "halves": lambda: module(lambda _, x: x.half().float() + x.bfloat16().float()),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), 1, (1, 0), 2, dilation=(1, 2)),
    "more_norms": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.PReLU(4), nn.LogSoftmax(1)),
    "gathered": lambda: module(lambda _, x: x.gather(2, (x > 0).long()[:, :3] * 5).abs() ** 0.3),
    "floor_division_of_integers": lambda: module(lambda _, x: ((x * 900).long() // -7).float()),
    "depthwise": lambda: nn.Conv2d(4, 8, (3, 2), (2, 1), (2, 0), (2, 1), groups=4),
    "same": lambda: nn.Conv2d(4, 40, 4, padding="same", bias=False),
    "conv1d": lambda: module(lambda m, x: m.c(x.flatten(2)), c=nn.Conv1d(4, 6, 5, 2, 3, groups=2)),
    "max_pool": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "avg_pool": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "padded_avg_pool": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "adaptive": lambda: nn.AdaptiveAvgPool2d((4, 3)),
    "norms": lambda: nn.Sequential(nn.BatchNorm2d(4, affine=False), nn.LayerNorm((9, 10))),
    "activations": lambda: nn.Sequential(nn.GELU("tanh"), nn.Hardswish(), nn.SiLU(), nn.ReLU6()),
    "causal": lambda: attend(is_causal=True),
    "empty_row": lambda: attend(torch.ones(9, 9).triu(1).bool()),
    "added_mask": lambda: attend(torch.randn(9, 9), scale=0.3),
    "tied": tied,
    "unbatched": lambda: module(
        lambda m, x: F.adaptive_avg_pool2d(F.max_pool2d(m.c(x[0]), 2), 1), c=nn.Conv2d(4, 6, 3)
    ),
    "copy": lambda: module(lambda _, x: (t := (x * 2).transpose(1, 2)).contiguous().relu_() + t),
    "reshaped_copy": lambda: module(
        lambda _, x: (t := (x * 2).transpose(1, 2)).reshape(-1).relu_() + t.flatten()
    ),
    "asked_copy": lambda: module(lambda _, x: (y := x * 2).to(x.dtype, copy=True).relu_() + y),
    "view_as": lambda: module(lambda _, x: (y := x * 2).view_as(x).relu_() + y),
    "changed_input": lambda: module(lambda _, x: x.relu_() * 2),
    "dtypes": lambda: module(lambda _, x: (x * 3).cumsum(1, dtype=torch.int64).diff(2) * 0.5),
    "flags": lambda: module(
        lambda _, x: ((x * 3).long() & (x > 0).diff(prepend=x[..., :1] > 1)) * 0.5
    ),
    "in_place": lambda: module(lambda _, x: (y := x * 2).add_(x, alpha=3).relu_() + y),
    "moves": lambda: module(lambda _, x: x.permute(0, 2, 3, 1)[:, 1::3, -4:].repeat(2, 1, 1, 2)[1]),
    "index": lambda: module(lambda _, x: x[:, torch.tensor([[0], [-1]]), :, torch.tensor([1, 9])]),
    "sums": lambda: module(lambda _, x: x.cumsum(1).diff(dim=2).mean((0, 2)).softmax(0)),
    "masks": lambda: module(
        lambda _, x: x.masked_fill((x >= 0) & (x <= 1), 2).to(torch.int64) * 1.5
    ),
    "rms": lambda: module(lambda _, x: -x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
    "chunks": lambda: module(lambda _, x: torch.stack(F.pad(x, (1, -1, 0, 2)).chunk(2, 1), -1)),
}


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("name", ZOO)
def test_operators_match_as_exported_and_decomposed(plangate, run, tmp_path, name, decomposed):
    model, x = ZOO[name]().eval(), torch.randn(2, 4, 9, 10)
    program = torch.export.export(model, (x,))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "m.pt2")
    assert (run(tmp_path / "m.pt2", {"input": x}) - model(x)).abs().max() < 1e-5
    assert plangate("gate", tmp_path / "m.pt2", "--only", "forward")["verdict"] == "pass"


def experiment(plangate, folder, model, *flags, evaluate="{model: output_model, metric: SNR}"):
    plangate("experiment", "create", model, "--steps", "go,gq", "-o", folder, *flags)
    steps = "steps: [graph_optimize, graph_quantize: {scheme: W8-A8}]"
    (folder / "run.yaml").write_text(f"version: 1.0\n{steps}\nevaluate: [{evaluate}]")
    return [row["value"] for row in plangate("experiment", "run", folder)["evaluate"]]


def exported(path, model, *inputs):
    torch.export.save(torch.export.export(model.eval(), inputs), path)
    return path


def block(groups):
    norm = nn.BatchNorm2d(80)
    for each in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(each)
    return nn.Sequential(nn.Conv2d(80, 80, 3, groups=groups), norm, nn.ReLU())


@pytest.mark.parametrize(
    "make",
    [lambda: block(80), lambda: module(lambda m, x: m.b(x) - m.b(x * x), b=block(1))],
    ids=["depthwise", "called twice"],
)
def test_norms_and_activations_are_folded(plangate, run, tmp_path, make):
    model, x = make().eval(), torch.randn(1, 80, 5, 5)
    graph = exported(tmp_path / "m.pt2", model, x)
    plangate("experiment", "create", graph, "--steps", "go", "-o", tmp_path / "e")
    plangate("experiment", "run", tmp_path / "e")
    plan = (tmp_path / "e/output/plan.json").read_text()
    assert '"unary"' not in plan and '"relu"' in plan
    assert (run(tmp_path / "e/output", {"input": x}) - model(x)).abs().max() < 1e-4


@pytest.mark.parametrize("hidden", [0, -torch.inf])
def test_a_mask_survives_whatever_calibration_saw(plangate, tmp_path, hidden):
    class Masked(nn.Linear):
        def forward(self, x, mask):
            return F.linear(x @ x.transpose(1, 2), self.weight).add(mask).softmax(-1) @ x

    x = torch.rand(64, 6, 4) * 2 - 1

    def samples(value):
        mask = torch.zeros(64, 1, 6).index_fill(2, torch.tensor([3, 4, 5]), value)
        return {"input": x, "mask": mask}

    safetensors.save_file(samples(hidden), tmp_path / "seen")
    safetensors.save_file(samples(-torch.inf), tmp_path / "unseen")
    graph = exported(tmp_path / "m.pt2", Masked(6, 6), *(each[:1] for each in samples(0).values()))
    data = ["--calibration", tmp_path / "seen", "--evaluation", tmp_path / "unseen"]
    assert experiment(plangate, tmp_path / "e", graph, *data)[0] > 20


def test_masked_logits_are_no_error(plangate, tmp_path):
    hide = torch.tensor([True, False, False])
    model = module(lambda m, x: m.l(x).relu().masked_fill(hide, -torch.inf), l=nn.Linear(8, 3))
    graph = exported(tmp_path / "m.pt2", model, torch.randn(4, 8))
    metrics = "{model: output_model, metric: [SNR, KLD]}"
    snr, kld = experiment(plangate, tmp_path / "e", graph, evaluate=metrics)
    assert snr > 20 and kld < 0.01


def test_a_pack_keeps_and_runs_the_users_own_ambles(plangate, run, tmp_path):
    layer, x = nn.Linear(8, 3), torch.randn(2, 8)
    (tmp_path / "m/deep").mkdir(parents=True)
    exported(tmp_path / "m/deep/body.pt2", nn.Linear(8, 3), x)
    listed = '{"format": "plangate.graphs", "version": 1, "components": {"main": "deep/body.pt2"}}'
    (tmp_path / "m/graphs.json").write_text(listed)
    folder = tmp_path / "e"
    plangate("experiment", "create", tmp_path / "m", "--steps", "go", "-o", folder)
    exported(folder / "pre.pt2", nn.Tanh(), x)
    exported(folder / "post.pt2", nn.Softmax(1), torch.randn(2, 3))
    with (folder / "run.yaml").open("a") as file:
        file.write("\ninference: {preamble_onnx: pre.pt2, postamble_onnx: post.pt2}")
    plangate("experiment", "run", folder)
    exported(tmp_path / "m/deep/body.pt2", layer, x)
    plangate("experiment", "run", folder)
    moved = shutil.copytree(folder / "output", tmp_path / "moved")
    shutil.rmtree(folder)
    plangate("pack", moved, "-o", tmp_path / "packed")
    for pack in (moved, tmp_path / "packed"):
        assert (run(pack, {"input": x}) - layer(x.tanh()).softmax(1)).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("family", "side", "settings"),
    [
        ("MobileViT", 64, {"size": 72, "crop_size": 64}),
        ("EfficientNet", 64, {"size": {"height": 64, "width": 64}, "rescale_offset": True}),
        ("ConvNext", 384, {"size": {"shortest_edge": 384}}),
        ("ConvNext", 64, {"size": {"shortest_edge": 64}}),
    ],
)
def test_an_image_is_prepared_as_the_models_processor_does(
    plangate, tmp_path, family, side, settings
):
    from PIL import Image
    from sklearn.datasets import load_sample_images

    sys.path.insert(0, str(plangate.root / "scripts"))
    from extract_model import preprocessing_of

    processor = getattr(transformers, family + "ImageProcessorPil")(**settings)
    processor.save_pretrained(tmp_path / "m")
    exported(tmp_path / "m/same.pt2", nn.Flatten(), torch.zeros(1, 3, side, side))
    listed = {"format": "plangate.graphs", "version": 1, "components": {"main": "same.pt2"}}
    listed |= preprocessing_of(str(tmp_path / "m"), [1, 3, side, side])
    (tmp_path / "m/graphs.json").write_text(json.dumps(listed))
    photo = load_sample_images().filenames[0]
    plangate("infer", tmp_path / "m", "--input", photo, "--output", tmp_path / "out")
    expected = processor(Image.open(photo), return_tensors="pt")["pixel_values"].flatten(1)
    assert (safetensors.load_file(tmp_path / "out")["output"] - expected).abs().mean() < 2e-3


def test_a_cnn_on_digits_loses_under_a_point(plangate, tmp_path):
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target)
    net = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(288, 10)),
    )
    optimiser = torch.optim.Adam(net.parameters(), 3e-3)
    for batch in torch.randint(1200, (300, 64)):
        optimiser.zero_grad()
        F.cross_entropy(net(images[batch]), labels[batch]).backward()
        optimiser.step()
    torch.export.save(torch.export.export(net.eval(), (images[:1],)), tmp_path / "net.pt2")
    safetensors.save_file({"input": images[:1200]}, tmp_path / "seen")
    safetensors.save_file({"input": images[1200:], "labels": labels[1200:]}, tmp_path / "unseen")
    data = ["--calibration", tmp_path / "seen", "--evaluation", tmp_path / "unseen"]
    both = ", ".join(f"{{model: {m}_model, metric: TOP1_ACCURACY}}" for m in ("input", "output"))
    before, after = experiment(plangate, tmp_path / "e", tmp_path / "net.pt2", *data, evaluate=both)
    print(f"digits: {before} in float, {after} at W8-A8")
    own = (net(images[1200:]).argmax(1) == labels[1200:]).double().mean().item()
    assert before == pytest.approx(own) and before > 0.9 and after > before - 0.01


def test_a_vision_language_model_splits_and_matches(plangate, run, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes["num_attention_heads"] = 4
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=16, patch_size=8, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=100, num_key_value_heads=2, **sizes),
        image_token_index=99,
        image_seq_length=4,
    )
    model = transformers.LlavaForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path / "vlm")
    register = tmp_path / "model_register.yaml"
    register.write_text("model: vlm\ninputs: {input_ids: {shape: [1, 5], dtype: int64}}")
    assert min(experiment(plangate, tmp_path / "e", register)) > 15
    pixels, ids = torch.randn(1, 3, 16, 16), torch.randint(99, (1, 5))
    expected = model(torch.cat([torch.full((1, 4), 99), ids], 1), pixel_values=pixels).logits
    graphs = tmp_path / "e/graphs"
    features = run(graphs, {"input": pixels}, "--component", "image_encoder")
    inputs = {"input_ids": ids, "image_features": features}
    assert (run(graphs, inputs, "--component", "language_model") - expected).abs().max() < 1e-5


def served(name):
    try:
        transformers.utils.cached_file(name, "config.json")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return name


def test_resnet18_matches_and_keeps_its_labels(plangate, run, tmp_path):
    import timm
    from PIL import Image
    from sklearn.datasets import load_sample_images

    name = served("timm/resnet18.a1_in1k")
    model = timm.create_model("hf-hub:" + name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    (tmp_path / "photos").mkdir()
    photos = load_sample_images()
    for i, photo in enumerate(photos.images):
        Image.fromarray(np.fliplr(photo)).save(tmp_path / f"photos/{i}.png")
    experiment(plangate, tmp_path / "e", name, "--calibration", tmp_path / "photos")
    for file in photos.filenames:
        x = transform(Image.open(file))[None]
        assert (run(tmp_path / "e/graphs", {"input": x}) - model(x)).abs().max() < 1e-4
        top = plangate("infer", tmp_path / "e/output", "--input", file)["top"]
        assert top[0]["index"] == model(x).argmax()


def test_whispers_components_match(plangate, run, tmp_path):
    name = served("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name).eval()
    plangate("experiment", "create", name, "-o", tmp_path / "e")
    features, ids = torch.randn(1, 80, 3000) / 2, torch.randint(50000, (1, 16))
    with torch.no_grad():
        expected = model(features, decoder_input_ids=ids)
    encoded = run(tmp_path / "e/graphs", {"input": features}, "--component", "encoder")
    inputs = {"input_ids": ids, "encoder_hidden_states": encoded}
    logits = run(tmp_path / "e/graphs", inputs, "--component", "decoder")
    for found, wanted in ((encoded, expected.encoder_last_hidden_state), (logits, expected.logits)):
        print("whisper:", (found - wanted).abs().max(), (found - wanted).norm() / wanted.norm())
        assert (found - wanted).norm() < 1e-4 * wanted.norm()
