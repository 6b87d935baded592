"""The shipped prometheus.yml, alerts and dashboard, with a real Prometheus."""

import math
import signal
from pathlib import Path

import pytest
import yaml
from serving import as_message, fails_with
from shipped import adapter_query, alert_rules, dashboard_queries, output_of
from stack import PROXY, Stack, ask_prometheus, poll_until, wait_for_proxy
from toy_models import noise
from traffic import MODEL, Load, one_channel, through_stub, write_version

ALERT_TESTS = Path(__file__).with_name("alerts_test.yml")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.start_proxy()
        stack.start_prometheus()
        yield stack


@pytest.fixture(scope="module")
def replicas(stack):
    replicas = [stack.start_replica(1), stack.start_replica(2)]
    wait_for_proxy(*replicas)
    poll_until(lambda: values('sum(up{job="lengthwise"})') == [2])
    return replicas


def values(query: str) -> list[float]:
    """The query's results, less those that are NaN."""
    results = [float(each["value"][1]) for each in ask_prometheus("query", query=query)["result"]]
    return [value for value in results if not math.isnan(value)]


def test_prometheus_finds_the_replicas_and_the_proxy(replicas):
    targets = ask_prometheus("targets")["activeTargets"]
    expected = {"proxy:8404", *(replica.metrics_address for replica in replicas)}
    assert {target["labels"]["instance"] for target in targets} == expected
    # One backend for gRPC, and one for HTTP.
    poll_until(lambda: values('sum by (proxy) (haproxy_server_status{state="UP"})') == [2, 2])


def test_every_panel_has_data_under_load(replicas):
    with one_channel(PROXY) as stub, Load(through_stub(stub)):
        with fails_with("INVALID_ARGUMENT"):
            through_stub(stub)(noise(33))
        with fails_with("NOT_FOUND"):
            stub.ModelInfer(as_message("absent", {}))
        poll_until(lambda: len(values('rate(lengthwise_requests_total{code!="OK"}[20s]) > 0')) == 2)
        poll_until(lambda: len(values("rate(lengthwise_batches_total[20s]) > 0")) == 2)
        assert [query for query in dashboard_queries() if not values(query)] == []
        by_model = [query for query in dashboard_queries() if "by (model" in query]
        series = [each for q in by_model for each in ask_prometheus("query", query=q)["result"]]
        assert {each["metric"].get("model") for each in series} == {MODEL}
        busy = values(adapter_query('job="lengthwise"', "instance"))
    assert len(busy) == 2
    assert all(0 < share < 1 for share in busy)


def test_the_rules_run_and_notice_a_bad_version(stack, replicas):
    def active() -> set[tuple[str, str | None]]:
        alerts = ask_prometheus("alerts")["alerts"]
        return {(each["labels"]["alertname"], each["labels"].get("model")) for each in alerts}

    (write_version(stack.models, 2) / "model.pt").write_text("not a module")
    replicas[0].process.send_signal(signal.SIGHUP)
    poll_until(lambda: ("LengthwiseLoadFailed", MODEL) in active())
    assert active() == {("LengthwiseLoadFailed", MODEL)}
    (group,) = ask_prometheus("rules")["groups"]
    health = {rule["name"]: rule["health"] for rule in group["rules"]}
    assert health == {rule["alert"]: "ok" for rule in alert_rules()}


def test_each_alert_fires_when_it_should_and_not_otherwise():
    output_of("promtool", "test", "rules", ALERT_TESTS)
    tests = yaml.safe_load(ALERT_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(rule["alert"], fires) for rule in alert_rules() for fires in (True, False)}
