"""Reading a Prometheus scrape."""

import contextlib
import http.client
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families


@dataclass(frozen=True)
class Sample:
    name: str
    labels: dict[str, str]
    value: float


class Metrics:
    """One scrape. Names are as exposed, so with their `_total`, `_sum` or `_bucket` suffix."""

    def __init__(self, text: str) -> None:
        self.text = text
        # Told that a series is a counter, the parser would add `_total` to a name that lacks it.
        untyped = "\n".join(line for line in text.split("\n") if not line.startswith("# TYPE "))
        self.samples = [
            Sample(sample.name, sample.labels, float(sample.value))
            for family in text_string_to_metric_families(untyped)
            for sample in family.samples
        ]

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
