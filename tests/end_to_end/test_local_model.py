"""`lengthwise.load`: the client's methods, on a model in this process."""

import gc
import itertools
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from serving import PATIENCE, Served, in_batches_of, write_model
from torch import Tensor
from toy_models import HOLD, POISON, SUMS, Gate, assert_sums, floats, noise, sums

import lengthwise
from lengthwise import InferenceError, LoadError

SIZES = SUMS.replace(
    "{name: sums, dtype: float32, shape: [b, l_t]}", "{name: rows, dtype: int64, shape: [b]}"
)
SIZES = SIZES.replace("name: mean, dtype: float32", "name: length, dtype: int64")


def sizes(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Tells each row the shape of its batch."""
    ones = mask[:, 0]
    return ones * x.size(0), ones * x.size(1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    annotation = SUMS.replace("max: 32", "max: 32, overflow: keep_head")
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, annotation)


@pytest.fixture(scope="module")
def model(folder):
    with lengthwise.load(folder) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def telling(tmp_path_factory):
    annotation = SIZES + "check: {on_mismatch: allow}"
    return write_model(tmp_path_factory.mktemp("models") / "sizes", sizes, annotation)


def rows(count: int) -> list[np.ndarray]:
    return [noise(1 + i * 7 % 32, seed=i) + 3 for i in range(count)]


def test_it_answers_and_describes_itself_as_a_server_does(model, folder):
    padded = {"x": noise(3, 5), "mask": np.tril(np.ones((3, 5)), 2)}
    with Served(folder) as server, lengthwise.Client(server.address) as client:
        served, own = client.info(), model.info()
        assert (own.name, own.inputs, own.outputs) == (served.name, served.inputs, served.outputs)
        for item in (noise(7), [1, 2], torch.ones(4), noise(40), noise(700, 3), padded):
            expected, actual = client.infer(item), model.infer(item)
            assert (actual.truncated, actual.shapes) == (expected.truncated, expected.shapes)
            assert list(actual) == list(expected)
            for name, value in expected.items():
                assert type(actual[name]) is type(value)
                np.testing.assert_allclose(actual[name], value, atol=1e-5, strict=True)


@pytest.mark.parametrize("method", ["map", "imap"])
@pytest.mark.parametrize("source", [list, iter])
def test_more_items_than_the_window_keep_their_order(model, method, source):
    items = rows(5000)
    replies = list(getattr(model, method)(source(items)))
    assert [len(reply["sums"]) for reply in replies] == list(map(len, items))
    for x, reply in list(zip(items, replies, strict=True))[::13]:
        assert_sums(reply, x)


def test_one_call_may_have_more_rows_than_the_window(model):
    x = noise(9000, 4) + 3
    assert_sums(model.infer(x), x)
    x[8000, 2] = POISON
    with pytest.raises(InferenceError, match="poison"):
        model.infer(x)


def loop() -> dict:
    nested = {}
    nested["x"] = nested
    return nested


BAD = [
    (floats(POISON), "poison"),
    (floats(), "at least 1"),
    (noise(2, 2, 2), "shape"),
    (None, "must hold numbers"),
    (object(), "must hold numbers"),
    ("words", "takes no text"),
    ({}, "'x'"),
    ({"y\ud800": [1]}, "no input"),
    ({3: [1]}, "no input"),
    ([[1], [1, 2]], "different lengths"),
    ([1j], "must hold numbers"),
    ([10**400], "must hold numbers"),
    (torch.ones(3).to_sparse(), "dense"),
    (torch.ones(3, device="meta"), "dense"),
    (loop(), "recursion"),
]


def test_a_bad_item_is_returned_in_its_place(model):
    items = [each for bad, _ in BAD for each in (bad, floats(1, 2))]
    replies = model.map(items, return_errors=True)
    for index, (_, message) in enumerate(BAD):
        assert message in replies[2 * index].message
        assert replies[2 * index].index == 2 * index
        assert_sums(replies[2 * index + 1], floats(1, 2))


def test_or_else_it_is_raised_with_its_index(model):
    with pytest.raises(InferenceError, match="item 3000 of map") as raised:
        model.map([*rows(3000), floats(POISON), *rows(3000)])
    assert raised.value.index == 3000
    assert_sums(model.infer(floats(1, 2)), floats(1, 2))


def test_any_layout_of_memory_is_read_rightly(model):
    x = noise(12) + 3
    frozen = np.frombuffer(x.tobytes(), np.float32)
    unaligned = np.frombuffer(b" " + x.tobytes(), np.float32, offset=1)
    learning = torch.tensor(x, requires_grad=True)
    for item in (x[::-2], x.astype(">f4"), frozen, unaligned, np.broadcast_to(x[0], 5), learning):
        expected = np.asarray(item.detach() if item is learning else item, np.float32)
        assert_sums({k: np.asarray(v) for k, v in model.infer(item).items()}, expected)


@pytest.mark.parametrize("method", ["map", "imap"])
def test_a_source_may_fill_one_buffer_again_and_again(model, method):
    def source():
        buffer = floats(0, 0)
        for number in range(500):
            buffer[:] = number
            yield buffer

    assert [x["mean"] for x in getattr(model, method)(source())] == list(range(500))


def test_a_reply_outlives_its_model_and_was_not_copied(folder):
    reply = lengthwise.load(folder).infer(floats(1, 2))
    gc.collect()
    assert_sums(reply, floats(1, 2))
    assert not reply["sums"].flags.owndata
    assert reply["sums"].flags.writeable


def test_imap_reads_a_bounded_way_ahead(model):
    read = itertools.count()
    replies = model.imap(floats(next(read) % 999) for _ in itertools.count())
    assert [x["mean"] for x in itertools.islice(replies, 3)] == [0, 1, 2]
    replies.close()
    assert next(read) < 2 * 2048 + 8


def test_imap_gives_a_reply_while_its_source_waits_and_then_the_sources_error(model):
    turns = queue.Queue()

    def source():
        yield floats(1)
        turns.get(timeout=PATIENCE)
        raise KeyError("the source broke")

    replies = model.imap(source())
    assert next(replies)["mean"] == 1
    turns.put(None)
    with pytest.raises(KeyError, match="the source broke"):
        next(replies)


def test_threads_share_a_batch(telling):
    batching = {"grouper": "fifo", "max_rows": 4, "max_wait": "1h"}
    with lengthwise.load(telling, batching=batching) as model, ThreadPoolExecutor(4) as pool:
        assert [x["rows"] for x in pool.map(model.infer, rows(4))] == [4] * 4


def test_a_folders_wait_for_more_rows_holds_nobody_up(tmp_path):
    with lengthwise.load(write_model(tmp_path / "m", sums, SUMS + in_batches_of(4))) as model:
        assert model.infer(floats(2))["mean"] == 2


@pytest.mark.parametrize("thresholds", [[4, 16], {"l_t": np.array([4, 16])}])
def test_thresholds_keep_lengths_apart(telling, thresholds):
    items = rows(600)
    with lengthwise.load(telling, thresholds=thresholds) as model:
        assert model.info().properties["grouper"] == "thresholds"
        for x, reply in zip(items, model.map(items), strict=True):
            assert np.digitize(reply["length"], [5, 17]) == np.digitize(len(x), [5, 17])


def test_other_threads_run_while_the_model_does_and_closing_cancels(tmp_path):
    gate = Gate(tmp_path / "gated")
    model = lengthwise.load(tmp_path / "gated", threads=1, batching={"max_rows": 1})
    with ThreadPoolExecutor(1) as pool:
        mapped = pool.submit(model.map, [floats(HOLD), floats(1)], return_errors=True)
        gate.wait()
        threading.Timer(0.5, gate.release).start()
        model.close()
        assert mapped.result(PATIENCE)[1].code == "CANCELLED"
    with pytest.raises(InferenceError, match="closed"):
        model.infer(floats(1))


def test_a_timeout_ends_a_wait(tmp_path):
    gate = Gate(tmp_path / "gated")
    with lengthwise.load(tmp_path / "gated", threads=1) as model, ThreadPoolExecutor(1) as pool:
        pool.submit(model.infer, floats(HOLD))
        gate.wait()
        with pytest.raises(InferenceError, match="DEADLINE_EXCEEDED"):
            model.infer(floats(1), timeout=0.05)
        gate.release()


def test_a_pickled_model_loads_again(model):
    assert_sums(pickle.loads(pickle.dumps(model)).infer(floats(1, 2)), floats(1, 2))


def test_progress_is_counted_if_asked_for(model, capfd):
    model.map(rows(30))
    assert capfd.readouterr() == ("", "")
    model.map(rows(30), progress=True)
    assert "30/30 items" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threads": -1}, LoadError, "^threads must be"),
        ({"grouper": "best"}, LoadError, "adaptive"),
        ({"thresholds": {"l_x": [3]}}, LoadError, "l_x"),
        ({"batching": {"max_row": 3}}, LoadError, "max_rows"),
        ({"device": "cuda"}, LoadError, "no CUDA"),
        ({"dtype": "int8"}, LoadError, "is for an export"),
        ({"thread": 1}, TypeError, "'thread'"),
    ],
)
def test_a_bad_option_is_named(folder, options, error, message):
    with pytest.raises(error, match=message):
        lengthwise.load(folder, **options)


def test_a_slip_in_a_path_is_not_sent_to_the_hub(folder, monkeypatch):
    monkeypatch.chdir(folder.parents[1])
    with pytest.raises(LoadError, match="sumz"):
        lengthwise.load(f"{folder.parent.name}/sumz")
