"""What the benchmarks of shared prefixes and of the doors' share send, and how they count."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import door_share
import prefixes
from comparison import machine
from comparison.contender import UnavailableError
from comparison.rounds import take_turns


def test_the_two_requests_differ_only_in_whether_their_first_halves_are_shared():
    torch.manual_seed(0)
    drawn = SimpleNamespace(item=lambda length: {"input_ids": torch.randint(10**6, (length,))})
    apart, alike = prefixes.requests(drawn, rows=4, tokens=6)
    assert [len(column.unique()) for column in apart.T] == [4] * 6
    assert [len(column.unique()) for column in alike.T] == [1, 1, 1, 4, 4, 4]
    assert torch.equal(apart[:, 3:], alike[:, 3:])


def test_turns_run_backwards_in_every_other_round():
    clock = iter(range(6))
    calls = dict.fromkeys("ab", lambda: next(clock))
    assert take_turns(calls, 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}


@pytest.mark.parametrize("size", [1, 3, 20])
def test_callers_send_every_item_once_and_replies_keep_the_order(size):
    with ThreadPoolExecutor(4) as pool:
        replies = door_share.call_all(pool, [list] * 4, range(10), size)
    assert [item for reply in replies for item in reply] == list(range(10))
    assert max(map(len, replies)) == min(size, 10)


def way(seconds, answer=1.0):
    return SimpleNamespace(seconds=lambda: seconds, answers=lambda: torch.tensor([answer]))


def test_a_share_is_the_bare_time_over_the_doors():
    ways = {door_share.BARE: way(2), "door": way(2.5)}
    assert door_share.measure(ways, 100, 1e-4, 3) == {door_share.BARE: "50.0", "door": "80.0%"}


def test_a_door_with_other_answers_is_not_timed():
    with pytest.raises(UnavailableError, match="of door are off"):
        door_share.measure({door_share.BARE: way(2), "door": way(1, answer=1.1)}, 100, 1e-4, 3)


def test_processor_time_is_that_of_the_process_that_is_named():
    script = (
        "import time; input()\nwhile time.process_time() < 0.3: pass\nprint(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-S", "-c", script], **pipes) as child:

        def spin():
            print(file=child.stdin, flush=True)
            child.stdout.readline()

        seconds = machine.processor_seconds(spin, child.pid)
        child.kill()
    assert seconds > 0.1
