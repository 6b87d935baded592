"""The Helm chart: what it renders, and whether an API server and a real replica accept that."""

import http.client
import json
import re
import socket
import ssl
import subprocess
from pathlib import Path

import grpc
import pytest
import yaml
from cluster import control_plane, write_certificate
from grpc_health.v1 import health_pb2, health_pb2_grpc
from serving import PATIENCE
from shipped import CHART, DASHBOARD, alert_rules, output_of
from stack import fetch, poll_until, require_private_network, running
from traffic import assert_answers, our_client, through_client, through_http, write_version

import lengthwise
from harness.paths import program
from harness.release import RELEASES, unpack_release

COMMIT = "0123456789abcdef" * 2 + "01234567"
UNPINNED = {"image": "server", "export": {"image": "exporter", "model": "maker/tiny"}}
FROM_A_NAME = UNPINNED | {"export": UNPINNED["export"] | {"revision": COMMIT}}
FROM_A_VOLUME = {
    "image": "server",
    "models": {"volume": {"persistentVolumeClaim": {"claimName": "m"}}},
}
SECURED = {"tls": {"secret": "tls", "clientCaSecret": "ca"}, "tokenSecret": "token"}
EVERYTHING = {
    **FROM_A_VOLUME,
    **SECURED,
    "export": {**FROM_A_NAME["export"], "args": ["--max-length", 128], "version": 20260101},
    "gpus": 2,
    "autoscaling": {"enabled": True, "targetBusyPercent": 70},
    "dashboard": {"enabled": True},
    "env": [{"name": "LRU_CACHE_CAPACITY", "value": "64"}],
    "imagePullSecrets": [{"name": "registry"}],
    "nodeSelector": {"pool": "gpu"},
    "podAnnotations": {"team": "search"},
    "podLabels": {"team": "search"},
    "runtimeClassName": "nvidia",
    "service": {"type": "LoadBalancer", "port": 443, "annotations": {"internal": "true"}},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
}
# Their kinds belong to the Prometheus operator, which a bare API server does not know.
MONITORED = {"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}


def helm_template(values: dict) -> subprocess.CompletedProcess[str]:
    command = ["helm", "template", "embed", CHART, "--namespace=search", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(values: dict) -> dict[str, dict]:
    """The objects by kind, but for the headless service, which is under "Headless"."""
    finished = helm_template(values)
    assert finished.returncode == 0, finished.stderr
    return {
        "Headless" if each.get("spec", {}).get("clusterIP") == "None" else each["kind"]: each
        for each in yaml.safe_load_all(finished.stdout)
    }


def pod_of(objects: dict) -> dict:
    return objects["Deployment"]["spec"]["template"]["spec"]


def variables_of(container: dict) -> dict[str, str]:
    return {each["name"]: each["value"] for each in container["env"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


def test_the_chart_passes_lint():
    output_of(
        "helm", "lint", "--strict", CHART, "--values=-", input=json.dumps(EVERYTHING | MONITORED)
    )


def test_kubernetes_accepts_every_object_and_finds_the_pods_restricted(cluster):
    def apply(values: dict) -> int:
        flags = ("--dry-run=server", "--validate=strict", "--filename=-")
        return len(
            cluster.kubectl("apply", *flags, input=helm_template(values).stdout).splitlines()
        )

    assert [apply(values) for values in (FROM_A_NAME, FROM_A_VOLUME, EVERYTHING)] == [4, 4, 6]
    with pytest.raises(AssertionError, match="would violate PodSecurity"):
        apply(FROM_A_NAME | {"securityContext": {"allowPrivilegeEscalation": True}})


@pytest.mark.parametrize("server_side", ["true", "false"], ids=["Helm 4", "as Helm 3 applies"])
def test_upgrades_that_turn_autoscaling_on_and_off_lose_no_replica(cluster, server_side):
    release = f"lengthwise-{server_side}"

    def upgrade(*flags: str, **values) -> None:
        command = "upgrade", "--install", release, CHART, f"--server-side={server_side}", *flags
        cluster.helm(*command, "--values=-", input=json.dumps(FROM_A_VOLUME | values))

    def assert_replicas(count: int) -> None:
        pods = "get", "pods", f"--selector=app.kubernetes.io/instance={release}", "--output=name"
        wanted = cluster.kubectl("get", "deployment", release, "--output=jsonpath={.spec.replicas}")
        assert int(wanted) == count
        poll_until(lambda: len(cluster.kubectl(*pods).split()) == count)

    scaling = {"autoscaling": {"enabled": True}}
    upgrade(replicas=6)
    assert_replicas(6)
    for _ in range(2):
        upgrade(**scaling)
        assert_replicas(6)
    # The real autoscaler has no metrics here, but it does raise the count to its least.
    upgrade(autoscaling={"enabled": True, "minReplicas": 7})
    poll_until(
        lambda: "7" in cluster.kubectl("get", "deployment", release, "--no-headers").split()[1]
    )
    upgrade(**scaling)
    assert_replicas(7)
    upgrade(*["--force-conflicts"] * (server_side == "true"), replicas=3)
    assert_replicas(3)
    cluster.helm("uninstall", release)


@pytest.mark.parametrize(
    ("values", "place", "inside"),
    [
        (FROM_A_VOLUME, "/models", ""),
        (
            FROM_A_NAME | {"service": {"type": "NodePort", "allowAnyone": True}},
            "/models/tiny/1",
            "tiny/1",
        ),
        (
            EVERYTHING | {"models": FROM_A_VOLUME["models"] | {"subPath": "team"}},
            "/models/tiny/20260101",
            "team/tiny/20260101",
        ),
    ],
)
def test_a_release_that_exports_serves_only_its_own_version(values, place, inside):
    [server] = pod_of(render(values))["containers"]
    [mount] = [each for each in server["volumeMounts"] if each["name"] == "models"]
    assert (mount["mountPath"], mount["subPath"]) == (place, inside)


@pytest.mark.parametrize(
    ("value", "has_tmp"), [(None, True), (True, True), ("on", True), (False, False), ("off", False)]
)
def test_a_server_that_loads_no_code_gets_no_folder_to_write_to(value, has_tmp):
    settings = {} if value is None else {"settings": {"allow_code": value}}
    pod = pod_of(render(FROM_A_VOLUME | settings))
    [server] = pod["containers"]
    assert variables_of(server).get("LENGTHWISE_ALLOW_CODE", "on") == ("on" if has_tmp else "off")
    assert any(not mount.get("readOnly") for mount in server["volumeMounts"]) == has_tmp
    assert ("tmp" in [volume["name"] for volume in pod["volumes"]]) == has_tmp


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_chart_upgrades_to_this_one(cluster, release, tmp_path):
    released = unpack_release(tmp_path, "deploy/chart", release=release) / "deploy/chart"
    values = json.dumps(FROM_A_VOLUME | {"replicas": 3})
    cluster.helm("install", "embed", released, "--values=-", input=values)
    cluster.helm("upgrade", "embed", CHART, "--reuse-values")
    [deployment] = json.loads(cluster.kubectl("get", "deployments", "--output=json"))["items"]
    assert deployment["spec"]["replicas"] == 3
    [server] = deployment["spec"]["template"]["spec"]["containers"]
    assert variables_of(server)["LENGTHWISE_HTTP"] == "0.0.0.0:8000"
    cluster.helm("uninstall", "embed", "--wait")


def test_on_ipv6_every_port_answers(tmp_path):
    variables = variables_of(
        pod_of(render(FROM_A_VOLUME | {"listenAddress": "::"}))["containers"][0]
    )
    command = program("lengthwise"), "serve", write_version(tmp_path, 1).parent
    with (
        running(*command, port="127.0.0.1:8001", env=variables),
        our_client("[::1]:8001") as client,
    ):
        poll_until(client.is_ready)
        assert_answers(through_client(client), 2)
        assert_answers(through_http("[::1]:8000"), 2)
        assert fetch("[::1]:8002", "/metrics")[0] == http.client.OK
        socket.create_connection(("::1", 8003)).close()
        # As on a dual-stack cluster.
        assert_answers(through_http("127.0.0.1:8000"), 2)
        assert fetch("127.0.0.1:8002", "/metrics")[0] == http.client.OK


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({}, "set image"),
        ({"image": "server"}, "nothing to serve"),
        ({"image": "server", "export": {"model": "tiny"}}, "needs export.image"),
        (UNPINNED, "set export.revision"),
        (UNPINNED | {"models": {"volume": {"hostPath": {"path": "/m"}}}}, "set export.revision"),
        (UNPINNED | {"export": UNPINNED["export"] | {"revision": "main"}}, "revision"),
        (FROM_A_NAME | {"tls": {"clientCaSecret": "ca"}}, "needs tls.secret"),
        (FROM_A_NAME | {"service": {"type": "LoadBalancer"}}, "set tokenSecret"),
        (FROM_A_NAME | {"service": {"type": "NodePort"}}, "service.allowAnyone"),
        (FROM_A_NAME | {"settings": {"drain_delay": "1h"}}, "see shutdown.drainSeconds"),
        (FROM_A_NAME | {"autoscaling": {"minReplicas": 9}}, "above autoscaling.maxReplicas"),
        (FROM_A_NAME | {"autoscaling": {"targetBusyPercent": 100}}, "targetBusyPercent"),
        (FROM_A_NAME | {"replicaCount": 3}, "replicaCount"),
    ],
)
def test_values_that_cannot_work_are_refused(values, complaint):
    finished = helm_template(values)
    assert finished.returncode == 1
    assert complaint in finished.stderr


def test_pods_that_share_a_volume_need_no_revision():
    (exporter,) = pod_of(render(UNPINNED | FROM_A_VOLUME))["initContainers"]
    assert exporter["args"] == ["--device", "cpu"]


def test_the_memory_budget_has_a_limit_to_follow():
    resources = pod_of(render(UNPINNED | FROM_A_VOLUME))["containers"][0]["resources"]
    assert resources["limits"]["memory"] == resources["requests"]["memory"]


def test_the_pod_gets_its_gpus_and_its_time():
    times = {"startupSeconds": 301, "shutdown": {"drainSeconds": 40, "timeoutSeconds": 60}}
    objects = render(EVERYTHING | times)
    pod = pod_of(objects)
    (server,), (exporter,) = pod["containers"], pod["initContainers"]
    assert pod["enableServiceLinks"] is False
    assert [each["resources"]["limits"]["nvidia.com/gpu"] for each in (server, exporter)] == [2, 2]
    flags = f"--device cuda --dtype float16 --max-length 128 --revision {COMMIT}"
    assert " ".join(exporter["args"]) == flags
    assert variables_of(exporter)["MODEL_VERSION"] == "20260101"
    settings = {"DEVICE": "cuda", "DRAIN_DELAY": "40s", "SHUTDOWN_TIMEOUT": "60s"}
    assert {key: variables_of(server)[f"LENGTHWISE_{key}"] for key in settings} == settings
    assert pod["terminationGracePeriodSeconds"] > 40 + 60
    startup = server["startupProbe"]
    assert startup["periodSeconds"] * startup["failureThreshold"] >= 301
    # Or each upgrade would undo the autoscaler's work.
    assert "replicas" not in objects["Deployment"]["spec"]
    (metric,) = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert metric["pods"]["target"]["averageValue"] == "700m"


def test_every_selector_finds_its_object():
    objects = render(EVERYTHING | MONITORED)
    pod_labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"].items()
    for kind in ("Service", "Headless", "PodDisruptionBudget"):
        selector = objects[kind]["spec"]["selector"]
        assert {}.items() < selector.get("matchLabels", selector).items() <= pod_labels
    monitor = objects["ServiceMonitor"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    monitored = [
        kind for kind, each in objects.items() if wanted <= each["metadata"]["labels"].items()
    ]
    assert monitored == ["Headless"]
    assert monitor["endpoints"][0]["port"] in [
        p["name"] for p in objects["Headless"]["spec"]["ports"]
    ]
    target = objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == objects["Deployment"]["metadata"]["name"]


def test_the_alerts_select_the_release_and_the_dashboard_is_whole(tmp_path):
    objects = render(EVERYTHING | MONITORED)
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(objects["PrometheusRule"]["spec"]))
    assert f"{len(alert_rules())} rules" in output_of(
        "promtool", "check", "rules", tmp_path / "rules.yml"
    )
    job = objects["ServiceMonitor"]["spec"]["endpoints"][0]["relabelings"][0]["replacement"]
    for rule in objects["PrometheusRule"]["spec"]["groups"][0]["rules"]:
        selectors = re.findall(r"\b(?:lengthwise_\w+|up)(\S*)", rule["expr"])
        assert selectors
        assert all(each.startswith(f'{{namespace="search",job="{job}"') for each in selectors)
        assert rule["labels"].get("job", job) == job
    assert objects["ConfigMap"]["data"]["lengthwise.json"] == DASHBOARD.read_text()


def test_a_real_server_takes_the_rendered_settings_and_answers_the_probes(tmp_path):
    require_private_network()
    more = {
        "settings": {"check": False, "max_queue_bytes": 2**30, "threads": 1},
        "shutdown": {"drainSeconds": 5},
    }
    (server,) = pod_of(render(FROM_A_VOLUME | SECURED | more))["containers"]

    def on_host(text: str) -> str:
        mounted = any(Path(text).is_relative_to(m["mountPath"]) for m in server["volumeMounts"])
        return f"{tmp_path}{text}" if mounted else text

    def passes(probe: str) -> bool:
        check = server[probe]["grpc"]
        with grpc.insecure_channel(f"127.0.0.1:{check['port']}") as channel:
            request = health_pb2.HealthCheckRequest(service=check["service"])
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE)
        return reply.status == reply.SERVING

    write_version(tmp_path / "models", 1)
    secrets = tmp_path / "secrets"
    write_certificate(secrets / "tls/tls.key", secrets / "tls/tls.crt")
    write_certificate(tmp_path / "client.key", secrets / "client-ca/ca.crt")
    (secrets / "token").mkdir()
    (secrets / "token/token").write_text("open-sesame")
    trust = {"tls_ca": secrets / "tls/tls.crt"}
    identity = {"tls_cert": secrets / "client-ca/ca.crt", "tls_key": tmp_path / "client.key"}

    ports = {port["name"]: f"127.0.0.1:{port['containerPort']}" for port in server["ports"]}
    command = (program("lengthwise"), *map(on_host, server["args"]))
    env = {name: on_host(value) for name, value in variables_of(server).items()}
    with running(*command, port=ports["grpc"], env=env) as process:
        poll_until(lambda: passes("startupProbe"))
        assert (passes("readinessProbe"), passes("livenessProbe")) == (True, True)
        assert fetch(ports["metrics"], "/metrics")[0] == http.client.OK
        for code, credentials in (
            ("UNAUTHENTICATED", identity),
            ("UNAVAILABLE", {"token": "open-sesame"}),
        ):
            with (
                our_client(ports["grpc"], retries=0, **trust, **credentials) as client,
                pytest.raises(lengthwise.InferenceError) as refusal,
            ):
                assert_answers(through_client(client), 1)
            assert refusal.value.code == code

        context = ssl.create_default_context(cafile=trust["tls_ca"])
        context.load_cert_chain(*identity.values())
        bearer = {"Authorization": "Bearer open-sesame"}
        assert_answers(through_http(ports["http"], bearer, context=context), 3)

        with our_client(ports["grpc"], token="open-sesame", **trust, **identity) as client:
            process.terminate()
            poll_until(lambda: not passes("readinessProbe"))
            assert passes("livenessProbe")
            assert_answers(through_client(client), 3)
        assert process.wait(PATIENCE) == 0
