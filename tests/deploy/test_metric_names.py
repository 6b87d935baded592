"""Every metric and label that a panel, an alert or the autoscaler names is in a real scrape."""

import re

import pytest
from shipped import CHART, adapter_query, adapter_rule, alert_rules, dashboard_queries
from traffic import write_version

from harness.server import Server

# Prometheus adds these.
TARGET_LABELS = {"instance", "job", "namespace", "pod"}

QUERIES = [
    *dashboard_queries(),
    *(rule["expr"] for rule in alert_rules() if not rule["expr"].startswith("up{")),
    adapter_query('pod="a"', "pod"),
]


@pytest.fixture(scope="module")
def scrape(tmp_path_factory):
    with Server(write_version(tmp_path_factory.mktemp("models"), 1).parent) as server:
        return server.metrics()


def test_every_query_names_metrics_and_labels_that_exist(scrape):
    for query in QUERIES:
        selectors = re.findall(r"(\w+)(?:\{(.*?)\}|(?=\[))|\b(lengthwise_\w+)", query)
        assert selectors, query
        groups = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        for name, matchers, bare_name in selectors:
            samples = scrape.find(name or bare_name)
            assert samples, f"the server has no {name or bare_name}, in {query}"
            assert groups <= TARGET_LABELS.union(*(sample.labels for sample in samples)), query
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                if label not in TARGET_LABELS:
                    seen = {sample.labels[label] for sample in samples}
                    assert set(values.split("|")) - {"", ".*", ".+"} <= seen, query


def test_the_autoscaler_reads_the_metric_that_the_adapter_makes():
    template = (CHART / "templates" / "autoscaler.yaml").read_text()
    assert re.findall(r"lengthwise_\w+", template) == [adapter_rule()["name"]["as"]]
