"""What Compose makes of its files. No container is started."""

import re
from pathlib import Path

import pytest
import yaml
from shipped import DEPLOY, compose_services

from harness.paths import REPOSITORY

GPU = "deploy/compose.gpu.yaml"
NO_CODE = "deploy/compose.no-code.yaml"


@pytest.fixture(scope="module", params=[(), (GPU,)], ids=["cpu", "gpu"])
def services(request):
    return compose_services(*request.param)


def mounts_of(service: dict) -> dict[Path, str]:
    return {Path(volume["target"]): volume["source"] for volume in service.get("volumes", [])}


def test_ports_are_published_on_loopback_alone(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert "ports" not in services["replica"], "a published port would forbid --scale"


def test_every_file_and_build_target_exists(services):
    dockerfile = (REPOSITORY / "Dockerfile").read_text()
    for service in services.values():
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or Path(volume["source"]).is_file()
        if build := service.get("build"):
            assert re.search(rf"^FROM .* AS {build['target']}$", dockerfile, re.MULTILINE)
            assert all(f"ARG {name}" in dockerfile for name in build.get("args", {}))


def test_replicas_serve_what_the_exporter_wrote(services):
    exporter, replica = services["exporter"], services["replica"]
    assert mounts_of(exporter)[Path(exporter["working_dir"])] == mounts_of(replica)[Path("/models")]
    assert replica["depends_on"]["exporter"]["condition"] == "service_completed_successfully"
    assert ("cuda" in exporter["command"]) == (replica["build"]["target"] == "cuda")


def test_a_replica_has_an_executable_folder_only_if_it_may_load_code(services):
    assert services["replica"]["tmpfs"] == ["/tmp:exec,mode=1777"]
    assert "LENGTHWISE_ALLOW_CODE" not in services["replica"]["environment"]
    for overrides in (NO_CODE,), (GPU, NO_CODE):
        replica = compose_services(*overrides)["replica"]
        assert (replica["read_only"], replica.get("tmpfs")) == (True, None)
        assert replica["environment"]["LENGTHWISE_ALLOW_CODE"] == "off"


def test_a_drain_fits_the_grace_period(services):
    replica = services["replica"]
    times = [
        replica["environment"][f"LENGTHWISE_{key}"] for key in ("DRAIN_DELAY", "SHUTDOWN_TIMEOUT")
    ]
    assert sum(int(time.removesuffix("s")) for time in times) < int(
        replica["stop_grace_period"][:-1]
    )


def test_prometheus_and_grafana_find_the_files_that_they_name(services):
    (rules,) = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["rule_files"]
    assert mounts_of(services["prometheus"])[Path("/etc/prometheus", rules)] == str(DEPLOY / rules)
    grafana = services["grafana"]
    (provider,) = yaml.safe_load((DEPLOY / "grafana/dashboards.yml").read_text())["providers"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in mounts_of(grafana)
    assert home.parent == Path(provider["options"]["path"])


def test_variables_choose_the_model():
    exporter = compose_services(MODEL="a/b", MODEL_VERSION="2", EXPORT_ARGS="--task x")["exporter"]
    assert {"MODEL": "a/b", "MODEL_VERSION": "2"}.items() <= exporter["environment"].items()
    assert exporter["command"] == ["--task", "x"]
