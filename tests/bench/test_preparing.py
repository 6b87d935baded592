"""The benchmark's command line, its caches and its rounds."""

import pytest

from comparison import arguments, cache, rounds


@pytest.mark.parametrize(
    ("words", "per_core", "served"),
    [
        ("", True, True),
        ("--part per-core", True, False),
        ("--runtimes openvino", True, False),
        ("--contenders packed", False, True),
        ("--contenders packed --runtimes openvino", True, True),
        ("--device cuda", False, True),
    ],
)
def test_flags_choose_the_parts(words, per_core, served):
    parsed = arguments.parse(words.split())
    assert (bool(parsed.runtimes), bool(parsed.contenders)) == (per_core, served)


@pytest.mark.parametrize(
    ("words", "model", "limit_ms"),
    [
        ("", "minilm", 300),
        ("--model bert-base", "bert-base", 2400),
        ("--device cuda", "bert-base", 20),
    ],
)
def test_p99_limit_follows_the_model_and_the_device(words, model, limit_ms):
    parsed = arguments.parse(words.split())
    assert (parsed.model, parsed.p99_limit) == (model, limit_ms)


def test_gpu_has_no_per_core_part(capsys):
    with pytest.raises(SystemExit):
        arguments.parse(["--device", "cuda", "--part", "per-core"])
    assert "needs --device cpu" in capsys.readouterr().err


def test_folder_is_made_once_and_again_when_an_input_changes(tmp_path):
    script, parent, fills = tmp_path / "script", tmp_path / "kept", []

    def made(text):
        script.write_text(text)
        return cache.folder(cache.keyed(parent, [script, "flag"]), fills.append)

    first, again, changed = made("a"), made("a"), made("b")
    assert first == again != changed
    assert (len(fills), list(parent.iterdir())) == (2, [changed])


def test_failed_fill_leaves_nothing(tmp_path):
    with pytest.raises(FileNotFoundError):
        cache.folder(tmp_path / "model", lambda folder: (folder / "missing").read_text())
    assert list(tmp_path.iterdir()) == []


def test_race_gives_the_faster_settings_a_second_turn():
    turns = {"a": [10], "b": [30, 29], "c": [28, 35], "d": [5]}
    best = rounds.race(list(turns), lambda setting: turns[setting].pop(0), passes=2)
    assert best == {"a": 10, "b": 30, "c": 35, "d": 5}


def test_median_is_shown_with_half_the_range():
    assert rounds.format_median([96, 100, 108]) == "100.0 ± 6%"
    assert rounds.format_median([7]) == "7.0"
