"""Everything in a client that does not wait."""

import threading
import time
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from lengthwise.client import connection, wire
from lengthwise.client.connection import Attempts, File, Servers
from lengthwise.client.exchange import Exchange
from lengthwise.client.messages import CLASSES
from lengthwise.options import Options, require_seconds
from lengthwise.results import InferenceError, ModelInfo


class ModelId(NamedTuple):
    name: str
    # Empty for the highest that is ready.
    version: str


class Session:
    _api: ClassVar[Any]

    def __init__(
        self,
        address: str | Sequence[str] = "127.0.0.1:8001",
        *,
        model: str | None = None,
        version: int | str | None = None,
        timeout: float | None = None,
        retries: int = 4,
        token: str | None = None,
        tls: bool = False,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        keepalive: float | None = 4.0,
    ) -> None:
        """Connects at the first call.

        Args:
            address: HOST:PORT, or several, which take turns.
            model: For calls that name none. It may be left out if the server has only one.
            version: By default, the highest that is ready.
            timeout: Seconds for each call, retries included. By default there is no limit.
            retries: How often to go round the addresses again while all answer UNAVAILABLE.
            token: Sent as a bearer token. Without TLS, anyone on the path can read it.
            tls: Encrypt, and trust the usual public authorities. Each file below implies it.
            tls_ca: A PEM file of the authorities to trust instead.
            tls_cert: A PEM file of this client's certificate, for mutual TLS.
            tls_key: A PEM file of its private key.
            keepalive: A server that is silent for so many seconds during a call is pinged, and has
                as long again to answer. Otherwise it is taken for frozen, and the call moves on.
                None sends no pings, for a proxy that forbids frequent ones.
        """
        require_seconds("timeout", timeout)
        require_seconds("keepalive", keepalive)
        if retries < 0:
            raise ValueError(f"retries must be 0 or more, got {retries}")
        self._addresses = connection.checked_addresses(address)
        self._credentials = connection.tls_credentials(tls, tls_ca, tls_cert, tls_key)
        self._headers = connection.headers_for(token)
        self._model = model
        self._version = "" if version is None else str(version)
        self._timeout = timeout
        self._retries = retries
        self._keepalive = keepalive
        self._infos: dict[ModelId, ModelInfo] = {}
        self._connecting = threading.Lock()
        self._servers: Servers | None = None
        self._is_closed = False

    def _connected(self) -> Servers:
        with self._connecting:
            if self._is_closed:
                raise RuntimeError("this client is closed")
            if self._servers is None:
                self._servers = Servers(
                    self._api, self._addresses, self._credentials, self._keepalive
                )
            return self._servers

    def _closing(self) -> list[Any]:
        """The channels to close."""
        with self._connecting:
            self._is_closed = True
        return [endpoint.channel for endpoint in self._servers.endpoints] if self._servers else []

    def _deadline(self, timeout: float | None = None) -> float | None:
        seconds = self._timeout if timeout is None else timeout
        return None if seconds is None else time.monotonic() + seconds

    def _attempts(self, deadline: float | None, retries: int | None = None) -> Attempts:
        return self._connected().attempts(self._retries if retries is None else retries, deadline)

    def _sending(self, attempts: Attempts) -> dict[str, Any]:
        headers = (*self._headers, *connection.trace_headers())
        return {"timeout": attempts.seconds_left, "metadata": headers}

    def _named(self, model: str | None, version: int | str | None) -> ModelId | None:
        """None if the server has to be asked for its only model."""
        if version is None:
            # The client's version is that of its own model.
            version = self._version if model in (None, self._model) else ""
        name = self._model if model is None else model
        return None if name is None else ModelId(name, str(version))

    def _only_model(self, index: Any, version: int | str | None) -> ModelId:
        names = model_names(index)
        if len(names) != 1:
            raise ValueError(
                f"pass model= to the client: the server has {', '.join(names) or 'none'}"
            )
        self._model = names[0]
        return ModelId(names[0], self._version if version is None else str(version))

    def _readiness_request(self, model: str | None, version: int | str | None) -> tuple[str, Any]:
        if (named := self._named(model, version)) is None:
            return "ServerReady", CLASSES["ServerReadyRequest"]()
        return "ModelReady", CLASSES["ModelReadyRequest"](**named._asdict())

    def _learn(self, model: ModelId, response: Any) -> ModelInfo:
        info = self._infos[model] = wire.read_info(response)
        return info

    def _prepare(
        self, item: Any, model: ModelId, info: ModelInfo, options: Options, deadline: float | None
    ) -> Exchange:
        request = CLASSES["ModelInferRequest"](model_name=model.name, model_version=model.version)
        try:
            as_tensors = wire.write_inputs(request, item, info)
        except ValueError as error:
            # A new version of the model may have other inputs, so the next call looks again.
            self._infos.pop(model, None)
            raise InferenceError("INVALID_ARGUMENT", str(error)) from None
        for name in options.output_names():
            request.outputs.add(name=name)
        for name, value in options.all_parameters().items():
            wire.write_parameter(request, name, value)
        return Exchange(request, info, as_tensors, deadline)

    def _wait_after(self, attempts: Attempts, failure: Any) -> float:
        if self._is_closed:
            raise InferenceError("CANCELLED", "this client was closed") from None
        if failure.code().name == "INVALID_ARGUMENT":
            self._infos.clear()
        return attempts.wait_after(failure)


def index_request(*, ready: bool) -> Any:
    return CLASSES["RepositoryIndexRequest"](ready=ready)


def metadata_request(model: ModelId) -> Any:
    return CLASSES["ModelMetadataRequest"](**model._asdict())


def model_names(index: Any) -> list[str]:
    return sorted({entry.name for entry in index.models})


def means_not_ready(error: InferenceError) -> bool:
    return error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "NOT_FOUND")
