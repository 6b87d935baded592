"""The Open Inference Protocol over HTTP, with Triton's own client."""

import gzip
import json

import numpy as np
import pytest
import torch
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton
from http_calls import answer, call
from serving import Served, write_model
from torch import Tensor
from toy_models import POISON, SUMS, assert_sums, floats, noise, sums
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TYPES = ("bool", "uint8", "int16", "int64", "float16", "float32", "float64")


def same(x: Tensor) -> Tensor:
    return torch.clone(x)


def echo(dtype: str, shape="[b, l_t]", more="") -> str:
    values = ", range: any" if "int" in dtype else ""
    return f"""
    inputs: [{{name: x, dtype: {dtype}, shape: {shape}{values}}}]
    outputs: [{{name: y, dtype: {dtype}, shape: {shape}{more}}}]
    {"lengths: {l_t: {max: 8}}" if "l_t" in shape else ""}
    """


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_model(root / "sums", sums, SUMS)
    write_model(root / "two words", same, echo("float32", "[b, 3]", ", labels: [nil, one, two]"))
    for dtype in TYPES:
        write_model(root / dtype, same, echo(dtype))
    with Served(root, "--repository-calls", "on") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.http_address) as client:
        yield client


def inputs(x, binary=True, name="x"):
    tensor = triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype))
    return [tensor.set_data_from_numpy(x, binary_data=binary)]


def test_health_metadata_config_and_statistics(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("sums", "1")
    assert not client.is_model_ready("sums", "2")
    assert {"binary_tensor_data", "classification"} < {*client.get_server_metadata()["extensions"]}
    metadata = client.get_model_metadata("sums")
    assert metadata["versions"] == ["1"]
    assert metadata["inputs"][0] == {"name": "x", "datatype": "FP32", "shape": [-1, -1]}
    config = client.get_model_config("sums")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (64, [-1])
    client.infer("sums", inputs(noise(3)))
    (statistics,) = client.get_inference_statistics("sums")["model_stats"]
    assert statistics["inference_stats"]["success"]["count"] > 0
    assert statistics["inference_stats"]["fail"]["count"] == 0
    assert len(client.get_inference_statistics()["model_stats"]) == len(TYPES) + 2


def test_a_model_is_unloaded_and_loaded(client):
    client.unload_model("uint8")
    index = {entry["name"]: entry["state"] for entry in client.get_model_repository_index()}
    assert (index["uint8"], index["sums"]) == ("UNAVAILABLE", "READY")
    client.load_model("uint8")
    assert client.is_model_ready("uint8")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_binary_json_and_compressed_bodies(client, binary, compression):
    x = noise(2, 9)
    outputs = [
        triton.InferRequestedOutput("mean", not binary),
        triton.InferRequestedOutput("sums", binary),
    ]
    result = client.infer(
        "sums",
        inputs(x, binary),
        outputs=outputs,
        request_id='a"\xe9',
        priority=2,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert_sums({name: result.as_numpy(name) for name in ("sums", "mean")}, x)
    assert result.get_response()["id"] == 'a"\xe9'
    assert ("data" in result.get_output("mean")) == binary


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("binary", [True, False])
def test_each_type_comes_back_exactly(client, dtype, binary):
    if "float" in dtype:
        values = [np.nan, np.inf, -np.inf, np.finfo(dtype).max, 0.1, 1]
    else:
        values = (
            [True, False] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max - 2]
        )
    x, output = np.array([values], dtype), triton.InferRequestedOutput("y", binary)
    result = client.infer(dtype, inputs(x, binary or dtype == "float16"), outputs=[output])
    np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)


def test_data_may_be_nested_and_a_body_may_be_the_only_input(server):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [[1, 2], [[3.0]]]}
    reply = answer(server, "/v2/models/sums/versions/1/infer", {"inputs": [tensor]})
    assert reply["outputs"][0] == {
        "name": "sums",
        "datatype": "FP32",
        "shape": [1, 3],
        "data": [1, 3, 6],
    }
    header = "Inference-Header-Content-Length"
    raw = call(server, "/v2/models/sums/infer", floats(1, 2, 3).tobytes(), {header: 0})
    assert raw.body[int(raw.headers[header]) :] == floats(1, 3, 6, 2).tobytes()


def test_classification_over_http_and_grpc(server, client):
    x = np.array([[1, 3.3, 2], [5, np.nan, 5]], np.float32)
    expected = [["3.300000:1:one", "2.000000:2:two"], ["5.000000:0:nil", "5.000000:2:two"]]
    for binary in (True, False):
        output = triton.InferRequestedOutput("y", binary, class_count=2)
        found = client.infer("two words", inputs(x), outputs=[output]).as_numpy("y")
        assert found.astype(str).tolist() == expected
    for model, sent, count, classes in (
        ("two words", x, 2, expected),
        ("int64", np.array([-7, 2**62 + 1]), 9, [f"{2**62 + 1}:1", "-7:0"]),
    ):
        output = triton_grpc.InferRequestedOutput("y", class_count=count)
        assert (
            server.infer(model, {"x": sent}, outputs=[output])["y"].astype(str).tolist() == classes
        )


@pytest.mark.parametrize("binary", [True, False])
def test_text_equals_that_over_grpc(text_server, binary):
    texts = np.array([b"bees", "caf\xe9 ".encode() * 90], object)
    with triton.InferenceServerClient(text_server.http_address) as client:
        result = client.infer(
            "embedding", inputs(texts, binary, "text"), parameters={"dimensions": 3}
        )
    expected = text_server.infer("embedding", {"text": texts})["embedding"][:, :3]
    np.testing.assert_allclose(result.as_numpy("embedding"), expected, atol=1e-5)
    assert result.get_response()["parameters"] == {"truncated": True}


def test_the_reply_follows_the_weights_of_accept_encoding(server):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}
    offers = {"br, gzip;q=0.2, deflate;q=0.5": "deflate", "gzip;q=0": None, "GZIP, deflate": "gzip"}
    for accepted, chosen in offers.items():
        reply = call(server, "/v2/models/sums/infer", body, {"Accept-Encoding": accepted})
        assert reply.headers["Content-Encoding"] == chosen
    assert json.loads(gzip.decompress(reply.body))["model_name"] == "sums"


@pytest.mark.parametrize(
    ("model", "change", "status", "message"),
    [
        ("sum", {}, 404, "did you mean 'sums'?"),
        ("sums/versions/2", {}, 404, "has no version '2'"),
        ("sums", {"data": [1]}, 400, "input 'x'"),
        (
            "sums",
            {"data": [1, "2"]},
            400,
            "inputs[0].data: element 1: expected a value of type float32",
        ),
        ("sums", {"shape": [-2]}, 400, "inputs[0].shape[0]: must be an integer of 0 or more"),
        ("sums", {"shape": [2**62, 2**62]}, 400, "input 'x'"),
        ("sums", {"parameters": {"binary_data_size": 8}}, 400, "but 0 bytes are left"),
        ("sums", {"parameters": {"shared_memory_region": "a"}}, 501, "is not offered"),
        ("sums", {"data": [1, POISON]}, 500, "poison"),
        ("int64", {"datatype": "INT64", "data": [1.0, 1.5]}, 400, "element 1: 1.5 does not fit"),
        ("uint8", {"datatype": "UINT8", "data": [256, 1]}, 400, "element 0: 256 does not fit"),
        ("bool", {"datatype": "BOOL", "data": [1, 2]}, 400, "element 1: 2 does not fit"),
    ],
)
def test_errors_have_tritons_shape_and_status(server, model, change, status, message):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2], **change}
    reply = call(server, f"/v2/models/{model}/infer", {"inputs": [tensor]})
    assert (reply.status, list(reply.json())) == (status, ["error"])
    assert message in reply.json()["error"]


def test_the_client_raises_our_message(client):
    with pytest.raises(InferenceServerException, match="at most 32, got 33"):
        client.infer("sums", inputs(noise(33)))
