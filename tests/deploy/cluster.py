"""A Kubernetes control plane with no nodes, so that pods are made but never start."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shipped import output_of
from stack import poll_until, require_private_network, running

NAMESPACE = "search"


def write_certificate(key: Path, certificate: Path) -> None:
    command = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
        -subj /CN=test -addext subjectAltName=IP:127.0.0.1"""
    key.parent.mkdir(parents=True, exist_ok=True)
    certificate.parent.mkdir(parents=True, exist_ok=True)
    output_of(*command.split(), "-keyout", key, "-out", certificate)


@dataclass(frozen=True)
class Cluster:
    config: Path

    def kubectl(self, *arguments, **options) -> str:
        flags = f"--kubeconfig={self.config}", f"--cache-dir={self.config.with_name('cache')}"
        return output_of("kubectl", *flags, "--warnings-as-errors", *arguments, **options)

    def helm(self, *arguments, **options) -> str:
        return output_of("helm", f"--kubeconfig={self.config}", *arguments, **options)


@contextmanager
def control_plane(folder: Path) -> Iterator[Cluster]:
    """Its namespace warns of any unconfined pod."""
    require_private_network()
    key, certificate, tokens = folder / "key", folder / "certificate", folder / "tokens"
    write_certificate(key, certificate)
    tokens.write_text("test,admin,1,system:masters\n")
    cluster = Cluster(folder / "config")
    _write_config(cluster.config, certificate)
    api_server = [
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=test",
        f"--service-account-key-file={certificate}",
        f"--service-account-signing-key-file={key}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={tokens}",
    ]
    controllers = [
        "kube-controller-manager",
        "--bind-address=127.0.0.1",
        "--leader-elect=false",
        "--authentication-skip-lookup",
        f"--kubeconfig={cluster.config}",
        f"--flex-volume-plugin-dir={folder / 'volumes'}",
    ]
    ready = ["kubectl", f"--kubeconfig={cluster.config}", "get", "--raw=/readyz"]
    with (
        running("etcd", f"--data-dir={folder / 'etcd'}", port="127.0.0.1:2379"),
        running(*api_server, port="127.0.0.1:6443"),
    ):
        poll_until(lambda: subprocess.run(ready).returncode == 0)
        cluster.kubectl("create", "namespace", NAMESPACE)
        cluster.kubectl(
            "label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted"
        )
        with running(*controllers, port="127.0.0.1:10257"):
            yield cluster


def _write_config(file: Path, certificate: Path) -> None:
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(certificate)}
    context = {"cluster": "test", "user": "test", "namespace": NAMESPACE}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    file.touch(0o600)
    file.write_text(json.dumps(config))
