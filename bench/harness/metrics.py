"""Reading a Prometheus scrape.

Parsed here rather than by prometheus-client, because a GPU host with no network may lack it.
"""

import contextlib
import http.client
import re
from dataclasses import dataclass

_SAMPLE = re.compile(r"(?P<name>[^\s{]+)(?:\{(?P<labels>.*)\})?\s+(?P<value>\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True)
class Sample:
    name: str
    labels: dict[str, str]
    value: float


class Metrics:
    """One scrape. Names are as exposed, so with their `_total`, `_sum` or `_bucket` suffix."""

    def __init__(self, text: str) -> None:
        self.text = text
        lines = (line for line in text.splitlines() if line and not line.startswith("#"))
        self.samples = [_parse_sample(line) for line in lines]

    def find(self, name: str, /, **labels: str) -> list[Sample]:
        """The series called `name` that carry all of `labels`."""
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def sum(self, name: str, /, **labels: str) -> float:
        """The total of those series, or 0 if there are none.

        For example `sum("lengthwise_elements_total", model="minilm", kind="padding")`.
        """
        return sum((sample.value for sample in self.find(name, **labels)), 0.0)


def scrape(address: str) -> Metrics:
    # Unlike urllib, http.client ignores proxy settings, which would divert a loopback call.
    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        if response.status != http.client.OK:
            raise ConnectionError(f"{address} answered {response.status} for /metrics")
        return Metrics(response.read().decode())


def _parse_sample(line: str) -> Sample:
    match = _SAMPLE.match(line)
    if match is None:
        raise ValueError(f"not a Prometheus sample: {line!r}")
    labels = {key: _unescape(value) for key, value in _LABEL.findall(match["labels"] or "")}
    return Sample(match["name"], labels, float(match["value"]))


def _unescape(value: str) -> str:
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], value)
