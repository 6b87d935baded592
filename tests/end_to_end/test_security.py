"""TLS, mutual TLS, the bearer token, and the port for probes."""

import queue
import shutil
import socket
import ssl
import subprocess

import grpc
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from http_calls import as_bytes, call, read_reply
from http_calls import connect as connect_http
from serving import Served, as_inputs, as_message, as_tensors, fails_with, run_program, write_model
from toy_models import SUMS, assert_sums, noise, sums
from tritonclient.grpc import service_pb2, service_pb2_grpc

TOKEN = "open-sesame"
AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """A token, and self-signed certificates: NAME.pem and NAME.key."""
    root = tmp_path_factory.mktemp("secrets")
    for name in ("server", "client", "stranger"):
        command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
            -subj /CN={name} -addext subjectAltName=IP:127.0.0.1
            -keyout {name}.key -out {name}.pem"""
        subprocess.run(command.split(), cwd=root, check=True, capture_output=True)
    (root / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    return root


@pytest.fixture(scope="module")
def with_token(folder, secrets):
    tls = ("--tls-cert", secrets / "server.pem", "--tls-key", secrets / "server.key")
    with Served(folder, *tls, "--token-file", secrets / "token") as server:
        yield server


@pytest.fixture(scope="module")
def mutual(folder, secrets):
    settings = "tls_cert: server.pem\ntls_key: server.key\ntls_client_ca: client.pem\n"
    (secrets / "server.yaml").write_text(settings)
    with Served(folder, "--config", secrets / "server.yaml", "--health", "127.0.0.1:0") as server:
        yield server


def connect(server, secrets, *, identity=None):
    return triton.InferenceServerClient(
        server.address,
        ssl=True,
        root_certificates=secrets / "server.pem",
        private_key=identity and secrets / f"{identity}.key",
        certificate_chain=identity and secrets / f"{identity}.pem",
    )


def secure_channel(server, secrets):
    credentials = grpc.ssl_channel_credentials((secrets / "server.pem").read_bytes())
    return grpc.secure_channel(server.address, credentials)


def is_ready(channel) -> bool:
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == reply.SERVING


def test_tls_and_the_token_let_a_caller_in(with_token, secrets):
    with connect(with_token, secrets) as client:
        result = client.infer("sums", as_inputs({"x": noise(3)}), headers=AUTHORIZED)
    assert_sums(as_tensors(result), noise(3))
    assert TOKEN not in with_token.log()


def test_tls_turns_plain_text_away(with_token):
    with fails_with("UNAVAILABLE"):
        with_token.client.is_server_live()


@pytest.mark.parametrize(
    "header", [None, TOKEN, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}{TOKEN}"]
)
def test_every_call_but_health_needs_the_token(with_token, secrets, header):
    headers = header and {"authorization": header}
    with connect(with_token, secrets) as client:
        for attempt in (
            lambda: client.infer("sums", as_inputs({"x": noise(3)}), headers=headers),
            lambda: client.get_server_metadata(headers=headers),
            lambda: client.get_model_metadata("sums", headers=headers),
            lambda: client.get_model_config("sums", headers=headers),
            lambda: client.is_model_ready("sums", headers=headers),
            lambda: client.get_inference_statistics(headers=headers),
            lambda: client.get_model_repository_index(headers=headers),
        ):
            with fails_with("UNAUTHENTICATED"):
                attempt()
        assert client.is_server_live(headers=headers)
        assert client.is_server_ready(headers=headers)


def test_a_stream_needs_the_token_and_a_health_check_does_not(with_token, secrets):
    with secure_channel(with_token, secrets) as channel:
        stream = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
        message = as_message("sums", {"x": noise(3)})
        with fails_with("UNAUTHENTICATED"):
            next(stream(iter([message])))
        assert not next(stream(iter([message]), metadata=AUTHORIZED.items())).error_message
        assert is_ready(channel)


def test_mutual_tls_lets_in_only_a_trusted_certificate(mutual, secrets):
    with connect(mutual, secrets, identity="client") as client:
        assert_sums(as_tensors(client.infer("sums", as_inputs({"x": noise(3)}))), noise(3))
    for identity in (None, "stranger"):
        with connect(mutual, secrets, identity=identity) as client, fails_with("UNAVAILABLE"):
            client.is_server_live()


def test_the_health_port_answers_probes_in_plain_text_and_nothing_else(mutual):
    with grpc.insecure_channel(mutual.wait_for_log(r"serving health on (\S+)")[1]) as channel:
        assert is_ready(channel)
        with fails_with("UNIMPLEMENTED"):
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ServerMetadata(
                service_pb2.ServerMetadataRequest()
            )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tls-cert server.pem --tls-key client.key", "client.key does not fit"),
        ("--tls-cert server.key --tls-key server.pem", "has no CERTIFICATE"),
        ("--token-file absent", "missing, empty or unreadable"),
        ("--token-file server.pem", "one word"),
    ],
)
def test_a_bad_secret_stops_the_start(folder, secrets, flags, words):
    ports = ("--grpc", "127.0.0.1:0", "--metrics", "off")
    finished = run_program("serve", folder, *ports, *flags.split(), cwd=secrets)
    assert finished.returncode == 1
    assert words in finished.stderr


def over_https(server, secrets, path, headers=None, identity=None):
    context = ssl.create_default_context(cafile=secrets / "server.pem")
    if identity:
        context.load_cert_chain(secrets / f"{identity}.pem", secrets / f"{identity}.key")
    with context.wrap_socket(connect_http(server), server_hostname="127.0.0.1") as connection:
        tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
        body = {"inputs": [tensor]} if path.endswith("infer") else None
        connection.sendall(as_bytes(path, body, headers))
        return read_reply(connection)


def test_http_has_the_same_tls_and_token(with_token, secrets):
    for path in ("/v2/models/sums/infer", "/v2/models/sums", "/v1/models", "/metrics"):
        assert over_https(with_token, secrets, path, AUTHORIZED).status == 200
        for wrong in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
            refusal = over_https(with_token, secrets, path, wrong)
            assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (401, "Bearer")
    for path in ("/health", "/v2/health/ready", "/v2/health/live"):
        assert over_https(with_token, secrets, path).status == 200


def test_http_has_the_same_mutual_tls(mutual, secrets):
    assert over_https(mutual, secrets, "/v2/models/sums/infer", identity="client").status == 200
    for identity in (None, "stranger"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            over_https(mutual, secrets, "/health", identity=identity)


def test_a_new_token_replaces_the_old_and_none_lets_nobody_in(folder, tmp_path):
    file = tmp_path / "token"
    file.write_text("old")
    with Served(folder, "--token-file", file) as server:

        def statuses() -> list[int]:
            headers = [{"Authorization": f"Bearer {word}"} for word in ("old", "new", "")]
            return [call(server, "/v2", headers=each).status for each in headers]

        assert statuses() == [200, 401, 401]
        outgoing, message = queue.SimpleQueue(), as_message("sums", {"x": noise(3)})
        old = [("authorization", "Bearer old")]
        stream = server.stub.ModelStreamInfer(iter(outgoing.get, None), metadata=old)
        outgoing.put(message)
        assert next(stream).error_message == ""
        (tmp_path / "next").write_text("new")
        (tmp_path / "next").replace(file)
        server.wait_for_log("read the token again")
        assert statuses() == [401, 200, 401]
        with fails_with("UNAUTHENTICATED"):
            server.infer("sums", {"x": noise(3)}, headers={"authorization": "Bearer old"})
        outgoing.put(message)
        outgoing.put(None)
        assert [x.error_message for x in stream] == ["UNAUTHENTICATED: the bearer token is wrong"]
        file.unlink()
        server.wait_for_log("refusing every call that needs the token")
        assert statuses() == [401, 401, 401]


def test_both_ports_take_a_renewed_certificate_once_its_key_has_come(folder, secrets, tmp_path):
    def put(name: str, suffix: str) -> None:
        shutil.copy(secrets / f"{name}.{suffix}", tmp_path / "next")
        (tmp_path / "next").replace(tmp_path / f"tls.{suffix}")

    def are_serving(name: str) -> bool:
        wanted = ssl.PEM_cert_to_DER_cert((secrets / f"{name}.pem").read_text())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2", "http/1.1"])
        shown = []
        for host, port in (x.split(":") for x in (server.address, server.http_address)):
            with context.wrap_socket(socket.create_connection((host, port))) as connection:
                shown.append(connection.getpeercert(binary_form=True))
        return shown == [wanted] * 2

    put("server", "pem")
    put("server", "key")
    with Served(
        folder, "--tls-cert", tmp_path / "tls.pem", "--tls-key", tmp_path / "tls.key"
    ) as server:
        put("stranger", "pem")
        server.wait_for_log("keeping the old certificate: tls_key: .* does not fit")
        assert are_serving("server")
        put("stranger", "key")
        server.wait_for_log("read the TLS files again")
        assert are_serving("stranger")


def test_only_allowed_pages_may_call(folder):
    app = "https://app.example.com"
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}
    route, allow = "/v2/models/sums/infer", "Access-Control-Allow-Origin"
    with Served(folder, "--allowed-origins", f"http://localhost:3000, {app}/") as server:
        assert allow not in call(server, route, body).headers
        for origin in "https://other.example.com", "null":
            refused = call(server, route, body, {"Origin": origin})
            assert (refused.status, refused.headers[allow]) == (403, None)
            assert "--allowed-origins" in refused.json()["error"]
        for sent, status in (body, 200), ({}, 400):
            reply = call(server, route, sent, {"Origin": app})
            assert (reply.status, reply.headers[allow]) == (status, app)
        asking = {"Origin": app, "Access-Control-Request-Method": "POST"}
        leave = call(server, route, headers=asking, method="OPTIONS")
        assert (leave.status, leave.headers[allow]) == (200, app)
        assert "Authorization" in leave.headers["Access-Control-Allow-Headers"]
        assert server.count("requests_total", "sums", code="OK") == 2
