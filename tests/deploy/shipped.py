"""Reading the files that are shipped, as the programs that use them do."""

import json
import os
import re
import subprocess

import yaml
from serving import PATIENCE

from harness.paths import REPOSITORY

DEPLOY = REPOSITORY / "deploy"
CHART = DEPLOY / "chart"
ALERTS = CHART / "files" / "alerts.yml"
DASHBOARD = CHART / "files" / "dashboard.json"
EXPORT_ONCE = CHART / "files" / "export-once.sh"


def output_of(*command, **options) -> str:
    """Runs a command that must succeed."""
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def compose_services(*overrides: str, **variables: str) -> dict:
    """What Compose makes of its files, with none of the user's own variables."""
    files = [f"--file={name}" for name in ("compose.yaml", *overrides)]
    command = ["docker-compose", f"--env-file={os.devnull}", *files, "config", "--format=json"]
    text = output_of(*command, cwd=REPOSITORY, env={"PATH": os.environ["PATH"], **variables})
    return json.loads(text)["services"]


def alert_rules() -> list[dict]:
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard_queries() -> list[str]:
    """Each panel's queries, with "All" chosen for every variable, and each variable's own."""
    dashboard = json.loads(DASHBOARD.read_text())
    variables = [each for each in dashboard["templating"]["list"] if each["type"] == "query"]
    values = {each["name"]: each["allValue"] for each in variables} | {"__rate_interval": "20s"}
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [re.fullmatch(r"label_values\((.*), \w+\)", each["query"])[1] for each in variables]
    return [re.sub(r"\$(\w+)", lambda name: values[name[1]], query) for query in queries]


def adapter_rule() -> dict:
    (rule,) = yaml.safe_load((DEPLOY / "prometheus-adapter.yaml").read_text())["rules"]["custom"]
    return rule


def adapter_query(matchers: str, group_by: str) -> str:
    """The query that prometheus-adapter makes of its rule."""
    rule = adapter_rule()
    series = rule["seriesQuery"].partition("{")[0]
    fields = {"Series": series, "LabelMatchers": matchers, "GroupBy": group_by}
    return re.sub(r"<<\.(\w+)>>", lambda name: fields[name[1]], rule["metricsQuery"])
