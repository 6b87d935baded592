"""Everything in a client that does not wait."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from lengthwise.client import connection, wire
from lengthwise.client.connection import Attempts, File, Servers
from lengthwise.client.messages import CLASSES
from lengthwise.client.results import InferenceError, ModelInfo, Reply


@dataclass(frozen=True)
class Options:
    """Of one inference call."""

    outputs: Sequence[str] | None
    timeout: float | None
    priority: int | None
    prompt_name: str | None
    truncate: bool
    dimensions: int | None

    def __post_init__(self) -> None:
        require_seconds(self.timeout)
        if self.priority is not None and self.priority < 1:
            raise ValueError(f"priority starts at 1, the most urgent, got {self.priority}")
        if self.dimensions is not None and self.dimensions < 1:
            raise ValueError(f"dimensions starts at 1, got {self.dimensions}")


@dataclass(frozen=True)
class Prepared:
    request: Any
    as_tensors: bool

    def read(self, response: Any) -> Reply:
        return wire.read_reply(response, self.as_tensors)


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
    ) -> None:
        """Connects at the first call.

        Args:
            address: HOST:PORT, or several, which take turns.
            model: It may be left out if the server has only one.
            version: By default, the highest that is ready.
            timeout: Seconds for each call, retries included. By default there is no limit.
            retries: How often to go round the addresses again while all answer UNAVAILABLE.
            token: Sent as a bearer token. Without TLS, anyone on the path can read it.
            tls: Encrypt, and trust the usual public authorities. Each file below implies it.
            tls_ca: A PEM file of the authorities to trust instead.
            tls_cert: A PEM file of this client's certificate, for mutual TLS.
            tls_key: A PEM file of its private key.
        """
        require_seconds(timeout)
        if retries < 0:
            raise ValueError(f"retries must be 0 or more, got {retries}")
        self._addresses = connection.checked_addresses(address)
        self._credentials = connection.tls_credentials(tls, tls_ca, tls_cert, tls_key)
        self._headers = connection.headers_for(token)
        self._model = model
        self._version = "" if version is None else str(version)
        self._timeout = timeout
        self._retries = retries
        self._info: ModelInfo | None = None
        self._servers: Servers | None = None
        self._is_closed = False

    def _connected(self) -> Servers:
        if self._is_closed:
            raise RuntimeError("this client is closed")
        if self._servers is None:
            self._servers = Servers(self._api, self._addresses, self._credentials)
        return self._servers

    def _closing(self) -> list[Any]:
        """The channels to close."""
        self._is_closed = True
        return [endpoint.channel for endpoint in self._servers.endpoints] if self._servers else []

    def _deadline(self, timeout: float | None = None) -> float | None:
        seconds = self._timeout if timeout is None else timeout
        return None if seconds is None else time.monotonic() + seconds

    def _attempts(self, deadline: float | None, retries: int | None = None) -> Attempts:
        return self._connected().attempts(self._retries if retries is None else retries, deadline)

    def _sending(self, attempts: Attempts) -> dict[str, Any]:
        return {"timeout": attempts.seconds_left, "metadata": self._headers}

    def _readiness_request(self) -> tuple[str, Any]:
        if self._model is None:
            return "ServerReady", CLASSES["ServerReadyRequest"]()
        return "ModelReady", CLASSES["ModelReadyRequest"](name=self._model, version=self._version)

    def _choose_model(self, index: Any) -> None:
        names = model_names(index)
        if len(names) != 1:
            raise ValueError(
                f"pass model= to the client: the server has {', '.join(names) or 'none'}"
            )
        self._model = names[0]

    def _metadata_request(self) -> Any:
        return CLASSES["ModelMetadataRequest"](name=self._model, version=self._version)

    def _prepare(self, item: Any, info: ModelInfo, options: Options) -> Prepared:
        request = CLASSES["ModelInferRequest"](model_name=self._model, model_version=self._version)
        try:
            as_tensors = wire.write_inputs(request, item, info)
        except ValueError as error:
            # A new version of the model may have other inputs, so the next call looks again.
            self._info = None
            raise InferenceError("INVALID_ARGUMENT", str(error)) from None
        for name in (
            [options.outputs] if isinstance(options.outputs, str) else options.outputs or ()
        ):
            request.outputs.add(name=name)
        if options.priority is not None:
            request.parameters["priority"].uint64_param = options.priority
        if options.prompt_name is not None:
            request.parameters["prompt_name"].string_param = options.prompt_name
        if not options.truncate:
            request.parameters["truncate"].bool_param = False
        if options.dimensions is not None:
            request.parameters["dimensions"].uint64_param = options.dimensions
        return Prepared(request, as_tensors)

    def _wait_after(self, attempts: Attempts, failure: Any) -> float:
        if self._is_closed:
            raise InferenceError("CANCELLED", "this client was closed") from None
        if failure.code().name == "INVALID_ARGUMENT":
            self._info = None
        return attempts.wait_after(failure)


def index_request(*, ready: bool) -> Any:
    return CLASSES["RepositoryIndexRequest"](ready=ready)


def model_names(index: Any) -> list[str]:
    return sorted({entry.name for entry in index.models})


def means_not_ready(error: InferenceError) -> bool:
    return error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "NOT_FOUND")


def require_seconds(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < math.inf:
        raise ValueError(f"timeout is a positive number of seconds, or None, got {timeout}")
