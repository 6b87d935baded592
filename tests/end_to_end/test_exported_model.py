"""MiniLM, as the exporter stores it, against eager PyTorch on each sequence alone."""

import json

import numpy as np
import pytest
from serving import Served, assert_close, fails_with, run_program

CLS, SEP, VOCABULARY = 101, 102, 30522


def sentence(length: int) -> np.ndarray:
    words = np.random.default_rng(length).integers(1000, VOCABULARY, length)
    return np.array([CLS, *words[1:-1], SEP])[:length]


@pytest.fixture(scope="module")
def server(minilm_folder):
    """With two workers, and no compiler to be found."""
    with Served(minilm_folder, "--threads", "2", "--workers", "2", env={"PATH": ""}) as server:
        yield server


def run_client(server, *arguments):
    return run_program(*arguments, "--address", server.address, name="lengthwise-client")


def test_concurrent_callers_of_mixed_lengths_get_their_lone_answers(server, minilm_reference):
    sentences = [sentence(length) for length in (512, 1, 2, 300, *range(3, 40))]
    answers = server.infer_all("minilm", [{"input_ids": ids} for ids in sentences])
    for ids, outputs in zip(sentences, answers, strict=True):
        assert_close(outputs["embedding"], minilm_reference(ids.tolist()))
    assert server.count("elements_total", "minilm", kind="real") >= sum(map(len, sentences))
    assert server.properties("minilm")["mixing"] == "padded"


@pytest.mark.parametrize("side", ["left", "right"])
def test_takes_what_a_tokenizer_gives(server, minilm_reference, side):
    sentences = [sentence(length) for length in (9, 4, 7)]
    types = [np.arange(len(ids)) // 5 for ids in sentences]

    def padded(rows):
        gaps = [(9 - len(row), 0) if side == "left" else (0, 9 - len(row)) for row in rows]
        return np.stack(list(map(np.pad, rows, gaps)))

    tensors = {
        "input_ids": padded(sentences),
        "token_type_ids": padded(types),
        "attention_mask": padded(list(map(np.ones_like, sentences))),
    }
    embeddings = server.infer("minilm", tensors)["embedding"]
    for ids, segment, embedding in zip(sentences, types, embeddings, strict=True):
        assert_close(embedding, minilm_reference(ids.tolist(), segment.tolist()))


@pytest.mark.parametrize("bad_id", [VOCABULARY, -1])
def test_an_id_out_of_range_never_reaches_the_model(server, bad_id):
    ids = np.ones((8, 256), np.int64)
    ids[5, 77] = bad_id
    with fails_with("INVALID_ARGUMENT", "row 5", "from 0 to 30521", f"got {bad_id}"):
        server.infer("minilm", {"input_ids": ids})


def test_batches_for_a_cpu_are_chosen_at_load_and_the_kernels_are_named(server):
    assert server.count("batch_limit_elements", "minilm") == 512
    assert f"its kernels use {server.properties('minilm')['instruction_set']}" in server.log()


def test_a_length_past_the_position_table_is_refused(server):
    with fails_with("INVALID_ARGUMENT", "at most 512, got 513"):
        server.infer("minilm", {"input_ids": sentence(513)})


@pytest.mark.parametrize("workers", ["auto", "8"])
def test_a_model_holds_one_copy_of_its_weights_and_gives_it_back(
    minilm_folder, minilm_reference, workers
):
    weights = (minilm_folder / "weights.safetensors").stat().st_size
    flags = ("--repository-calls", "on", "--check", "off", "--threads", "8", "--workers", workers)
    with Served(minilm_folder, *flags) as server:
        for _ in range(2):
            loaded = server.memory_bytes()
            server.client.unload_model("minilm")
            assert 0.9 * weights < loaded - server.memory_bytes() < 1.5 * weights
            server.client.load_model("minilm")
            embedding = server.infer("minilm", {"input_ids": sentence(9)})["embedding"]
            assert_close(embedding, minilm_reference(sentence(9).tolist()))


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_the_same_folder_serves_on_an_older_processors_kernels(
    minilm_folder, minilm_reference, isa
):
    with Served(minilm_folder, "--check", "off", env={"LENGTHWISE_MAX_CPU_ISA": isa}) as server:
        embedding = server.infer("minilm", {"input_ids": sentence(37)})["embedding"]
        assert "did you mean" not in server.log()
        assert server.properties("minilm")["instruction_set"] == isa
    assert_close(embedding, minilm_reference(sentence(37).tolist()))


def test_an_unknown_instruction_set_is_refused_with_the_choices(minilm_folder):
    finished = run_program("check", minilm_folder, env={"LENGTHWISE_MAX_CPU_ISA": "avx3"})
    assert finished.returncode == 1
    assert "LENGTHWISE_MAX_CPU_ISA must be unset or one of: amx" in finished.stdout


def test_the_client_program_shows_the_status(server):
    finished = run_client(server, "status")
    assert finished.returncode == 0
    for words in ("minilm", "READY", "input_ids", "1..512", "packed"):
        assert words in finished.stdout


def test_the_client_program_sends_one_request(server, minilm_reference):
    finished = run_client(server, "infer", "--data", '{"input_ids": [101, 2023, 102]}')
    embedding = np.array(json.loads(finished.stdout)["embedding"])
    assert_close(embedding, minilm_reference([101, 2023, 102]))


def test_the_client_program_reports_a_refusal(server):
    finished = run_client(server, "infer", "--data", '{"input_ids": [99999]}')
    assert finished.returncode == 1
    assert "from 0 to 30521" in finished.stderr


@pytest.mark.parametrize("load", [("--concurrency", 8), ("--rate", 200)])
def test_the_client_program_puts_the_server_under_load(server, load):
    before = server.count("requests_total", "minilm", code="OK")
    report = json.loads(run_client(server, "bench", "--count", 20, "--json", *load).stdout)
    assert (report["requests"], report["errors"]) == (20, 0)
    assert server.count("requests_total", "minilm", code="OK") == before + 20
