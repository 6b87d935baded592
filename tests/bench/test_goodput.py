"""The search for goodput, on curves of latency that are known."""

import pytest

from comparison.served.goodput import Search
from comparison.served.traffic import Point


def search(p99_ms, guess, errors=lambda rate: 0):
    found = Search(guess, peak=100, limit_ms=300)
    while (rate := found.next_rate()) is not None:
        found.points.append(Point(rate, 600, 1, p99_ms(rate), errors(rate)))
    return found


def queue(rate):
    """Reaches 300 ms at 61."""
    return 300 * 40 / (101 - rate)


def test_good_guess_takes_two_turns():
    found = search(queue, guess=60)
    assert (len(found.points), found.goodput()) == (2, pytest.approx(61, rel=0.01))


@pytest.mark.parametrize("guess", [0, 20, 45, 75, 90, 500])
def test_result_hardly_depends_on_the_guess(guess):
    assert search(queue, guess).goodput() == pytest.approx(61, rel=0.04)


def test_goodput_is_at_most_the_peak():
    assert search(lambda rate: 1, guess=90).goodput() == 100


def test_limit_that_is_never_kept_gives_zero_without_very_slow_turns():
    found = search(lambda rate: 301, guess=90)
    assert (found.goodput(), min(point.rate for point in found.points)) == (0, 100 / 16)


def test_rate_with_errors_is_not_interpolated_towards():
    found = search(lambda rate: 1, guess=60, errors=lambda rate: int(rate > 60))
    assert found.goodput() == found.points[0].rate < 60
