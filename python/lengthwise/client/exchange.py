"""One call's requests and responses. It does not wait."""

from typing import Any

from lengthwise.client import wire
from lengthwise.client.split import Rows
from lengthwise.results import InferenceError, ModelInfo, Reply

_MOST_MODEL_CHANGES = 3


class Exchange:
    """It sends a request whole, or in one part after another if it or its reply is too large."""

    def __init__(
        self, request: Any, model: ModelInfo, as_tensors: bool, deadline: float | None
    ) -> None:
        self.deadline = deadline
        self.is_done = False
        self._whole, self._model, self._as_tensors = request, model, as_tensors
        self._responses: list[Any] = []
        self._model_changes = 0
        self._rows: Rows | None = None
        self._part = range(0)
        self._most_bytes = 0
        # Names and parameters take a little of a message.
        most_bytes = int(model.properties.get("max_message_bytes", 2**30)) * 15 // 16
        has_rows = any(tensor.shape and tensor.shape[0] > 1 for tensor in request.inputs)
        if has_rows and wire.content_bytes(request) > most_bytes and (rows := self._split()):
            self._most_bytes, self._part = most_bytes, rows.within(0, most_bytes)

    def next_request(self) -> Any:
        return self._rows.part(self._part) if self._rows else self._whole

    def add(self, response: Any) -> None:
        """Starts again from the first part if this one could not be joined with the others."""
        rows = self._rows
        if rows and not self._joins(rows.bare, response):
            self._responses.clear()
            self._part = rows.within(0, self._most_bytes)
            return
        self._responses.append(response)
        self.is_done = not rows or self._part.stop == len(rows)
        if rows and not self.is_done:
            self._part = rows.within(self._part.stop, self._most_bytes)

    def add_error(self, error: InferenceError) -> None:
        """Halves the parts if that may help, and otherwise raises it."""
        if error.code == "RESOURCE_EXHAUSTED" and (self._rows or self._split()):
            assert self._rows is not None
            if len(self._part) > 1:
                self._most_bytes = self._rows.bytes_of(self._part) // 2
                self._part = self._rows.within(self._part.start, self._most_bytes)
                return
        if not self._rows:
            raise error
        # The server's message counts rows from the first of the part.
        part = f"in the part with rows {self._part.start} to {self._part.stop - 1}"
        raise InferenceError(error.code, f"{part}: {error.message}") from None

    def reply(self) -> Reply:
        asked = self._whole.parameters.get("answer")
        if (
            asked is not None
            and asked.bool_param
            and self._responses[0].outputs[0].name != "answer"
        ):
            raise InferenceError("UNIMPLEMENTED", "the server gives no task's answer; upgrade it")
        return wire.read_reply(self._responses, self._as_tensors)

    def _split(self) -> Rows | None:
        if rows := Rows.of(self._whole, self._model):
            wire.write_parameter(rows.bare, "fingerprint", True)
            self._rows, self._whole, self._part = rows, rows.bare, range(len(rows))
        return rows

    def _joins(self, bare: Any, response: Any) -> bool:
        if self._responses and wire.model_of(response) != wire.model_of(self._responses[0]):
            self._model_changes += 1
            if self._model_changes > _MOST_MODEL_CHANGES:
                raise InferenceError(
                    "UNAVAILABLE",
                    "the parts keep reaching different models; name a version, or retry later",
                )
            return False
        is_text = bare.inputs[0].datatype == "BYTES"
        if is_text or not wire.is_truncated(response) or "keep_padding" in bare.parameters:
            return True
        # Once a row has been cut, no row of that request gets its padding back.
        wire.write_parameter(bare, "keep_padding", False)
        return not self._responses
