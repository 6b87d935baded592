"""ArrowModel under the engines that spread work over machines. `./run test-engines` runs these."""

import os
import signal
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession
from sentence_transformers import SentenceTransformer

import lengthwise
from harness.paths import PROSE_FILE

COUNT, PARTS = 1200, 6


@pytest.fixture(scope="module")
def texts():
    words = PROSE_FILE.read_text().split()
    return [f"{n} " + " ".join(words[n % 500 : n % 500 + 1 + n % 40]) for n in range(COUNT)]


@pytest.fixture(scope="module")
def source(texts, tmp_path_factory) -> str:
    folder = tmp_path_factory.mktemp("texts")
    table, size = pa.table({"id": range(COUNT), "text": texts}), COUNT // PARTS
    for part in range(PARTS):
        pq.write_table(table.slice(part * size, size), folder / f"{part}.parquet")
    return str(folder)


@pytest.fixture(scope="module")
def expected(texts, minilm_export):
    return SentenceTransformer(minilm_export.source).encode(texts)


def assert_each_row_once(table: pa.Table, expected) -> None:
    table = table.sort_by("id")
    assert table["id"].to_pylist() == list(range(COUNT))
    np.testing.assert_allclose(table["embedding"].to_pylist(), expected, atol=1e-5)


def test_datasets_maps_here_and_then_in_forked_processes(source, minilm_folder, expected, tmp_path):
    embed = lengthwise.ArrowModel(minilm_folder, threads=1)
    rows = datasets.Dataset.from_parquet(f"{source}/*.parquet", cache_dir=str(tmp_path))
    for processes in (None, 2):
        mapped = rows.with_format("arrow").map(
            embed, batched=True, num_proc=processes, load_from_cache_file=False
        )
        assert_each_row_once(mapped[:], expected)


@pytest.fixture
def spark(tmp_path):
    session = (
        SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.local.dir", str(tmp_path / "scratch"))
        .config("spark.sql.execution.arrow.maxRecordsPerBatch", "50")
        .config("spark.sql.files.minPartitionNum", str(PARTS))
        .getOrCreate()
    )
    yield session
    session.stop()


def test_a_killed_spark_executor_loses_and_repeats_no_row(
    spark, source, minilm_folder, expected, tmp_path
):
    embed = lengthwise.ArrowModel(minilm_folder, keep=["id"])
    notes = tmp_path / "notes"
    notes.mkdir()

    def embed_and_die_once(batches):
        """The executor is the parent of the daemon that forked this worker."""
        executor = int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])
        assert b"CoarseGrainedExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
        (notes / f"executor-{executor}").touch()
        for batch in embed(batches):
            yield batch
            # In the middle of a task, with some of its rows handed over.
            if 700 in batch["id"].to_pylist() and not (notes / "killed").exists():
                (notes / "killed").touch()
                os.kill(executor, signal.SIGKILL)
                os._exit(1)

    frame = spark.read.parquet(source).mapInArrow(
        embed_and_die_once, "id long, embedding array<float>"
    )
    frame.write.parquet(str(tmp_path / "vectors"))
    assert (notes / "killed").exists()
    assert len(list(notes.glob("executor-*"))) >= 2
    assert_each_row_once(pq.read_table(tmp_path / "vectors"), expected)

    plain = spark.read.parquet(source).mapInArrow(embed, "id long, embedding array<float>")
    assert_each_row_once(plain.toArrow(), expected)
