"""Photos and speech, as the exporter's printed examples send them."""

import contextlib
import io
import shutil

import numpy as np
import pytest
import soundfile
import timm
import torch
import transformers
from PIL import Image
from test_tasks import IMAGE, SPEECH, save_processor, saved
from tiny_models import described, edit_json
from transformers.models.auto.image_processing_auto import AutoImageProcessor

import lengthwise
from harness.server import Server, ServerError
from lengthwise.exporter import cli
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.sources.huggingface.image_recipe import picture

CROP = {"height": 32, "width": 32}


def export(source, folder, *flags) -> str:
    """Returns the Python example that it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli.main([str(source), str(folder), "--debug", "--no-program", *flags]) == 0
    return "\n".join(
        line.strip() for line in printed.getvalue().partition("Or from Python:")[2].splitlines()
    )


def reply_to(example: str, server):
    replies = []
    exec(example.replace("Client(", f"Client({server.address!r}, "), {"print": replies.append})
    return replies[0]


def assert_load_needs(folder, line_start: str) -> None:
    lines = (folder / "model.yaml").read_text().splitlines(keepends=True)
    edited = shutil.copytree(folder, folder.with_name("edited"))
    (edited / "model.yaml").write_text("".join(x for x in lines if not x.startswith(line_start)))
    with (
        pytest.raises(ServerError, match=f"has changed in {line_start.rstrip(':')}"),
        Server(edited),
    ):
        pass


@pytest.mark.parametrize(
    ("kind", "settings", "recipe"),
    [
        (
            "ConvNextImageProcessor",
            {"size": {"shortest_edge": 32}},
            {"shortest_edge": 36, "interpolation": "bicubic"},
        ),
        (
            "ViTImageProcessor",
            {"size": {"height": 32, "width": 48}},
            {"height": 32, "width": 48, "interpolation": "bilinear"},
        ),
        (
            "DeiTImageProcessor",
            {"size": {"height": 40, "width": 40}, "crop_size": CROP},
            {"height": 40, "width": 40, "interpolation": "bicubic"},
        ),
        (
            "MobileViTImageProcessor",
            {"size": {"shortest_edge": 41}, "crop_size": CROP, "resample": 2},
            {"shortest_edge": 41, "interpolation": "bilinear"},
        ),
    ],
)
def test_the_processors_recipe_is_found(kind, settings, recipe, tmp_path):
    save_processor(tmp_path, kind, **settings)
    saved(tmp_path, "ResNetForImageClassification", **IMAGE)
    assert described(tmp_path).annotation.image == recipe


def test_so_is_timms(tmp_path):
    model = timm.create_model("test_resnet")
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    # transformers would pass these to timm twice.
    edit_json(tmp_path / "config.json", model_args={})
    settings = timm.data.resolve_model_data_config(model)
    edge = int(settings["input_size"][1] / settings["crop_pct"])
    image = described(tmp_path).annotation.image
    assert image == {
        "shortest_edge": edge,
        "interpolation": settings["interpolation"],
        "rounds_crop": True,
    }


@pytest.mark.parametrize("settings", [{"resample": 0}, {"do_center_crop": False}])
def test_one_that_the_server_cannot_follow_is_refused(settings, tmp_path):
    save_processor(
        tmp_path, "CLIPImageProcessor", size={"shortest_edge": 32}, crop_size=CROP, **settings
    )
    saved(tmp_path, "ResNetForImageClassification", **IMAGE)
    with pytest.raises(ExportError, match="--no-resize"):
        described(tmp_path)


def test_a_photo_gets_the_pipelines_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = saved(tmp_path / "source", "ResNetForImageClassification", **IMAGE, num_labels=4)
    save_processor(tmp_path / "source", "ConvNextImageProcessor", size={"shortest_edge": 32})
    example = export(tmp_path / "source", tmp_path / "m")
    # On its side, as a phone saves one, and more than a request of tensors may otherwise hold.
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(picture(1201, 1600, 3).numpy()).save("photo.jpg", exif=exif)
    photos = torch.stack([picture(45, 90, 3), picture(45, 90, 3).flip(0)])
    with Server(tmp_path / "m") as server, lengthwise.Client(server.address) as client:
        labels, batch = reply_to(example, server)["answer"], client.infer(photos)["logits"]
        assert client.info().inputs[0].shape == (-1, -1, -1, 3)
    expected = transformers.pipeline("image-classification", str(tmp_path / "source"))("photo.jpg")
    assert labels == [x | {"score": pytest.approx(x["score"], abs=1e-5)} for x in expected]
    pixels = AutoImageProcessor.from_pretrained(tmp_path / "source")(
        list(photos.numpy()), return_tensors="pt"
    )
    torch.testing.assert_close(batch, model(**pixels).logits, rtol=0, atol=1e-5)
    assert_load_needs(tmp_path / "m", "image:")


def test_a_clip_at_another_rate_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = saved(tmp_path / "source", "Wav2Vec2ForCTC", **SPEECH | {"num_hidden_layers": 1})
    extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000)
    extractor.save_pretrained(tmp_path / "source")
    example = export(tmp_path / "source", tmp_path / "m", "--max-length", "2000")
    stereo = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    with Server(tmp_path / "m") as server, lengthwise.Client(server.address) as client:
        assert client.info().properties["audio.sample_rate"] == "8000"
        soundfile.write("speech.wav", stereo, 8000, "DOUBLE")
        logits = reply_to(example, server)["logits"]
        soundfile.write("speech.wav", stereo, 44100)
        with pytest.raises(lengthwise.InferenceError, match="takes 8000 Hz, got 44100"):
            reply_to(example, server)
    given = extractor(stereo.mean(1), sampling_rate=8000, return_tensors="pt")
    np.testing.assert_allclose(logits, model(**given).logits[0].detach(), atol=1e-4)
    assert_load_needs(tmp_path / "m", "audio:")
