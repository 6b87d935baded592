"""The function that Spark, Ray and datasets call on each batch of a table."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lengthwise.local import cache
from lengthwise.local.loading import load, require_options
from lengthwise.options import Options
from lengthwise.results import InferenceError, Reply
from lengthwise.tables.choice import TableError, Wanted

if TYPE_CHECKING:
    from lengthwise.local.job import Job
    from lengthwise.local.model import LocalModel

# An engine unpickles its function again for each task, so the models outlast the objects.
_MOST_MODELS = 4
_models: "dict[str, LocalModel]" = {}
_loading = threading.Lock()


def _forget_models() -> None:
    global _loading
    _loading = threading.Lock()
    _models.clear()


os.register_at_fork(after_in_child=_forget_models)


class ArrowModel:
    """Takes an Arrow batch to the same batch with a column for each of a model's outputs.

        embed = lengthwise.ArrowModel("sentence-transformers/all-MiniLM-L6-v2", keep=["id"])
        dataset.with_format("arrow").map(embed, batched=True)
        frame.mapInArrow(embed, "id long, embedding array<float>")

    It pickles, and each process loads the model on its first batch. A Hugging Face name is tied to
    its present revision here, so that every machine runs the same weights.

    Args:
        source: As for `lengthwise.load`. A folder must have this path on every machine.
        text_column: The column of texts. By default `text`, unless the batch has a column for each
            of the model's inputs.
        pair_column: That of a pair's second texts. By default `text_pair`, if there is one.
        keep: The columns to pass on. By default, all.
        outputs: The names of those to add. By default, all.
        answer: Adds the task's answer in their place: an embedding, or else JSON.
        parameters: Of each row, as for `infer`.
        return_errors: Adds the column `error`, and leaves a failed row's outputs null. Otherwise
            the first failure is raised.
        options: Those of `lengthwise.load`, such as `threads` and `dtype`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        text_column: str | None = None,
        pair_column: str | None = None,
        keep: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        answer: bool = False,
        parameters: Mapping[str, Any] | None = None,
        return_errors: bool = False,
        **options: Any,
    ) -> None:
        require_options("ArrowModel", options, (*cache.EXPORT_OPTIONS, "device"))
        path, self._source = Path(source).expanduser(), os.fspath(source)
        # datasets keeps results by the function's pickle, which must change with the weights.
        stamp = None
        if path.exists():
            self._source, stamp = str(path.resolve()), cache.stamp(path.resolve())
        elif cache.needs_export(self._source):
            options["revision"] = cache.revision_of(self._source, options.get("revision"))
        self._options, self._key = options, cache.digest(self._source, options, stamp)
        self._text_column, self._pair_column = text_column, pair_column
        self._keep = [keep] if isinstance(keep, str) else keep
        self._call = Options(outputs=outputs, answer=answer, parameters=parameters)
        self._returns_errors = return_errors

    def __call__(self, batch: Any) -> Any:
        """A RecordBatch or a Table gives the same kind. An iterator of them gives an iterator."""
        import pyarrow as pa

        if isinstance(batch, pa.RecordBatch | pa.Table):
            return self._run(batch)
        if (
            isinstance(batch, Mapping)
            or hasattr(batch, "columns")
            or not isinstance(batch, Iterable)
        ):
            raise TypeError(
                f"expected an Arrow batch, got {type(batch).__name__}. With datasets, call "
                'with_format("arrow") first. With Ray, pass batch_format="pyarrow".'
            )
        return map(self, batch)

    def _model(self) -> "LocalModel":
        with _loading:
            if self._key not in _models:
                while len(_models) >= _MOST_MODELS:
                    del _models[next(iter(_models))]
                _models[self._key] = load(self._source, **self._options)
            return _models[self._key]

    def _run(self, batch: Any) -> Any:
        import pyarrow as pa

        model = self._model()
        results = []
        with model.job(self._call, may_have_batch_axis=False) as job:
            for index, result in enumerate(job.run(*self._rows(batch, model, job))):
                if isinstance(result, InferenceError) and not self._returns_errors:
                    raise result.at(index, "its batch")
                results.append(result)
        added = self._columns(model, [x if isinstance(x, Reply) else None for x in results])
        if self._returns_errors:
            errors = [None if isinstance(x, Reply) else x.message for x in results]
            added["error"] = pa.array(errors, pa.string())
        batch = batch if self._keep is None else batch.select(self._keep)
        for name, column in added.items():
            if name in batch.schema.names:
                raise TableError(
                    f"the batch already has a column {name!r}. Leave it out of `keep`."
                )
            batch = batch.append_column(name, column)
        return batch

    def _rows(self, batch: Any, model: "LocalModel", job: "Job") -> tuple[Any, Any]:
        """The batch's rows, and what adds one to the job."""
        from lengthwise.tables.columns import cells_of

        info = model.info()
        wanted = Wanted(
            takes_text="takes_text" in info.properties,
            inputs={tensor.name: not tensor.optional for tensor in info.inputs},
            text=self._text_column,
            pair=self._pair_column,
        )
        try:
            choice = wanted.choose(batch.schema.names, "text_column")
        except TableError as error:
            raise TableError(f"the batch {error}") from None
        places = choice.texts or choice.tensors
        rows = zip(*(cells_of(batch.column(place)) for place in places.values()), strict=True)
        if choice.texts:
            return rows, lambda row: job.add_texts(row[:1], row[1:], is_batch=False)
        return rows, lambda row: job.add(dict(zip(places, row, strict=True)), copy=False)

    def _columns(self, model: "LocalModel", replies: Sequence[Reply | None]) -> dict[str, Any]:
        from lengthwise.tables import columns

        def cells(name: str) -> list[Any]:
            return [None if reply is None else reply[name] for reply in replies]

        info = model.info()
        if self._call.answer:
            if info.properties.get("source.task") in ("embedding", "image-embedding"):
                return {"answer": columns.tensor_column(cells("answer"), "float32", 1)}
            return {"answer": columns.json_column(cells("answer"))}
        outputs = {tensor.name: tensor for tensor in info.outputs}
        return {
            name: columns.tensor_column(
                cells(name),
                outputs[name].dtype.replace("bfloat16", "float32"),
                len(outputs[name].shape) - 1,
            )
            for name in self._call.output_names() or outputs
        }
