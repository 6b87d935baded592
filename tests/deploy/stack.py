"""The services of compose.yaml as processes, with loopback addresses in place of containers."""

import csv
import http.client
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode

from serving import wait_until
from shipped import DEPLOY, compose_services
from traffic import MODEL, write_version

from harness.server import Server

PROXY_HOST = "127.0.0.2"
PROXY = f"{PROXY_HOST}:8001"
HTTP_PROXY = f"{PROXY_HOST}:8000"
PROMETHEUS = "127.0.0.3:9090"


def require_private_network() -> None:
    isolated = Path("/etc/resolv.conf").samefile(Path(__file__).with_name("resolv.conf"))
    assert isolated, "these tests take fixed ports, so start them with ./run test-deploy"


@contextmanager
def running(*command, port: str, env=None) -> Iterator[subprocess.Popen]:
    """A program that listens on `port`, a HOST:PORT. Pytest shows its output if a test fails."""
    with subprocess.Popen(command, env={**os.environ, **(env or {})}) as process:

        def is_listening() -> bool:
            assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
            host, number = port.split(":")
            with socket.socket() as probe:
                return probe.connect_ex((host, int(number))) == 0

        try:
            wait_until(is_listening)
            yield process
        finally:
            process.kill()


def poll_until(condition) -> None:
    """For conditions that cost a request to look at."""
    wait_until(lambda: condition() or time.sleep(0.1))


def fetch(address: str, path: str) -> tuple[int, str]:
    connection = http.client.HTTPConnection(address, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def ask_prometheus(endpoint: str, **parameters: str):
    status, text = fetch(PROMETHEUS, f"/api/v1/{endpoint}?{urlencode(parameters)}")
    assert status == http.client.OK, text
    return json.loads(text)["data"]


def proxy_slots() -> dict[str, dict[str, str]]:
    """HAProxy's statistics for each replica that it knows, by HOST:PORT."""
    # The row of column names starts with "# ".
    rows = csv.DictReader(fetch(f"{PROXY_HOST}:8404", "/;csv")[1][2:].splitlines())
    return {row["addr"]: row for row in rows if row["addr"] and "MAINT" not in row["status"]}


def wait_for_proxy(*replicas: Server) -> None:
    """Until the proxy sends calls to these and no others."""
    wanted = {address for x in replicas for address in (x.address, x.http_address)}
    poll_until(lambda: wanted == {a for a, row in proxy_slots().items() if row["status"] == "UP"})


def answered(*replicas: Server) -> list[int]:
    return [
        int(replica.metrics().sum("lengthwise_requests_total", model=MODEL, code="OK"))
        for replica in replicas
    ]


class Stack(ExitStack):
    """Starts with a name server and a folder of models. Stops whatever it started."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.models = folder / "models"
        self._folder = folder
        self._hosts = folder / "hosts"
        self._listed: set[str] = set()
        self._environment = compose_services(THREADS="1")["replica"]["environment"]

    def __enter__(self):
        require_private_network()
        write_version(self.models, 1)
        self._write_hosts()
        command = """dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts
            --domain-needed --bind-interfaces --listen-address=127.0.0.53"""
        self._dns = self.enter_context(
            running(*command.split(), f"--addn-hosts={self._hosts}", port="127.0.0.53:53")
        )
        return self

    def list_replica(self, number: int) -> str:
        """Adds an address to the name `replica`, as Docker does when a container starts."""
        host = f"127.0.1.{number}"
        self._listed.add(host)
        self._publish()
        return host

    def unlist(self, replica: Server) -> None:
        self._listed.remove(replica.address.partition(":")[0])
        self._publish()

    def start_replica(self, number: int, *flags: str) -> Server:
        host = self.list_replica(number)
        ports = ("--http", f"{host}:8000", "--grpc", f"{host}:8001", "--metrics", f"{host}:8002")
        replica = self.enter_context(Server(self.models, *ports, *flags, env=self._environment))
        self.callback(replica.process.kill)  # To skip the drain delay.
        return replica

    def start_proxy(self, config: Path = DEPLOY / "haproxy.cfg") -> None:
        command = ("haproxy", "-db", "-f", config)
        self.enter_context(running(*command, port=PROXY, env={"PROXY_HOST": PROXY_HOST}))

    def start_prometheus(self) -> None:
        flags = (
            f"--config.file={DEPLOY / 'prometheus.yml'}",
            f"--storage.tsdb.path={self._folder / 'prometheus'}",
            f"--web.listen-address={PROMETHEUS}",
        )
        self.enter_context(running("prometheus", *flags, port=PROMETHEUS))
        poll_until(lambda: fetch(PROMETHEUS, "/-/ready")[0] == http.client.OK)

    def _write_hosts(self) -> None:
        lines = [f"{PROXY_HOST} proxy\n", *(f"{host} replica\n" for host in sorted(self._listed))]
        draft = self._hosts.with_suffix(".new")
        draft.write_text("".join(lines))
        draft.replace(self._hosts)

    def _publish(self) -> None:
        self._write_hosts()
        self._dns.send_signal(signal.SIGHUP)
