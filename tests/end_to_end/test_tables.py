"""`lengthwise run` on tables and gzipped files, and into Parquet."""

import csv
import datetime
import decimal
import gzip
import io
import json
import resource
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from serving import run_program, write_model
from toy_models import POISON, SUMS, sums

import lengthwise
from lengthwise.tables import delimited
from lengthwise.tables.choice import TableError, Wanted

ROWS = [("007", 'Bees, "they" say'), ("NA", "two\nlines"), ("1e3", "caf\xe9; na\xefve"), ("4", "")]
TEXT = Wanted(takes_text=True, inputs={"input_ids": True})


def as_csv(header=("id", "text"), rows=ROWS, **form) -> str:
    text = io.StringIO()
    csv.writer(text, **form).writerows([header, *rows])
    return text.getvalue()


def read(tmp_path, name: str, content: str | bytes, wanted=TEXT) -> list:
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(delimited.records(tmp_path / name, wanted))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", as_csv()),
        ("a.csv", "\ufeff" + as_csv(quoting=csv.QUOTE_ALL)),
        ("a.csv", as_csv(lineterminator="\n").rstrip()),
        ("a.csv", "sep=;\r\n" + as_csv(delimiter=";")),
        ("a.csv", "Texts of May,\n,\n" + as_csv((" ID", "Text ")) + ",\n\n"),
        ("a.csv", as_csv(("", "id", "text", ""), [(n, *row, "") for n, row in enumerate(ROWS)])),
        ("a.csv", as_csv(delimiter="\t")),
        ("a.tsv", as_csv(delimiter="\t")),
        ("a.CSV.gz", gzip.compress(as_csv().encode())),
    ],
    ids=range(9),
)
def test_a_table_as_people_save_it_gives_the_same_items(tmp_path, name, content):
    assert [(x["id"], x["text"]) for _, x in read(tmp_path, name, content)] == ROWS


@pytest.mark.parametrize("texts", [['"Stop" she said', "b"], ['"Stop', "b", 'at 5"']])
def test_a_tsv_that_a_script_wrote_keeps_its_quotes(tmp_path, texts):
    content = "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)
    assert [x["text"] for _, x in read(tmp_path, "a.tsv", content)] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "id;body\n1;a", "no column 'text', only 'id', 'body'.*--text-column"),
        ("a.csv", "text,text\na,b", "2 columns called 'text'"),
        ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n', "from line 3.*double"),
        ("a.csv", as_csv().encode("cp1252"), "not UTF-8.*0xe9"),
        ("a.csv", as_csv().encode("utf-16"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(as_csv().encode())[:-9], "cannot be unpacked"),
    ],
    ids=range(7),
)
def test_a_fault_of_the_whole_table_is_named(tmp_path, name, content, message):
    with pytest.raises(TableError, match=message):
        read(tmp_path, name, content)


@pytest.fixture(scope="module")
def embedder(text_folders):
    return text_folders / "embedding"


@pytest.fixture(scope="module")
def vectors(embedder):
    with lengthwise.load(embedder) as model:
        return model.encode([text for _, text in ROWS])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "sums", sums, SUMS)


def as_lines(records) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl.gz", "a.parquet"])
def test_each_kind_of_file_becomes_parquet_with_its_ids(embedder, vectors, tmp_path, name):
    source, records = tmp_path / name, [{"id": key, "body": text} for key, text in ROWS]
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist(records), source)
    elif name == "a.jsonl.gz":
        source.write_bytes(b"".join(gzip.compress(as_lines([x])) for x in records))
    else:
        source.write_text(as_csv(("id", "body"), delimiter="," if name == "a.csv" else "\t"))
    output = tmp_path / "out.parquet"
    done = run_program("run", embedder, source, "--text-column", "body", "-o", output)
    assert done.returncode == 0, done.stderr
    table = pq.read_table(output)
    assert table.schema.names == ["id", "embedding", "truncated", "error"]
    assert table["id"].to_pylist() == [key for key, _ in ROWS]
    assert table["embedding"].type.value_type == pa.float32()
    np.testing.assert_allclose(table["embedding"].to_pylist(), vectors, atol=1e-5)
    assert {file.name for file in tmp_path.iterdir()} == {name, output.name, ".out.parquet.resume"}


def test_a_bad_row_fails_alone_under_its_own_line(embedder, tmp_path):
    (tmp_path / "a.csv").write_text('id,text\n1,"a\nb"\n\n2,one, two\n3\n4,fine\n')
    done = run_program("run", embedder, tmp_path / "a.csv")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, [x.get("line") for x in records]) == (1, [None, 5, 6, None])
    assert "3 cells, and the header 2" in records[1]["error"]
    assert "no string under 'text'" in records[2]["error"]


def test_kept_columns_of_parquet_keep_their_types(folder, tmp_path):
    kept = {
        "id": pa.array([2**64 - 1, 1], pa.uint64()),
        "seen": pa.array([datetime.datetime(2020, 1, 2, 3), None], pa.timestamp("ns", "UTC")),
        "price": pa.array([decimal.Decimal("1.10"), decimal.Decimal("0.00")]),
        "key": pa.array([uuid.UUID(int=7).bytes, None], pa.uuid()),
        "raw": pa.array([b"\xff\0", b""]),
        "kind": pa.array(["a", "a"]).dictionary_encode(),
        "tags": pa.array([[{"n": 1}], []]),
        "weight": pa.array([0.1, float("inf")], pa.float32()),
        "ranges": pa.array([[{"low": -float("inf"), "name": "NaN"}], None]),
        "counts": pa.array([[("a", 0.5)], []], pa.map_(pa.string(), pa.float64())),
    }
    pq.write_table(pa.table({**kept, "x": [[1.0, 2.0], [POISON]]}), tmp_path / "a.parquet")
    output = tmp_path / "out.parquet"
    assert (
        run_program("run", folder, tmp_path / "a.parquet", "-o", output, "--keep", *kept).returncode
        == 1
    )
    table = pq.read_table(output)
    assert table.select(list(kept)).equals(
        pq.read_table(tmp_path / "a.parquet", columns=list(kept))
    )
    assert (table["sums"].to_pylist(), table["mean"].to_pylist()) == ([[1, 3], None], [1.5, None])
    assert "poison" in table["error"][1].as_py()


def test_a_line_that_holds_nan_keeps_its_keys(folder):
    line = '{"id": -1.50, "a": [NaN], "x": [NaN]}'
    result = run_program("run", folder, "-", "--keep", "a", "--only", "mean", input=line)
    assert result.stdout == '{"a":["NaN"],"id":-1.50,"mean":"NaN"}\n'


def test_kept_keys_of_mixed_types_become_json(folder, tmp_path):
    records = [{"id": 2**63, "a": 1, "x": [1]}, {"id": 1, "a": "1", "x": [1]}, {"x": [1]}]
    output = tmp_path / "out.parquet"
    run_program("run", folder, "-", "--keep", "a", "-o", output, input=as_lines(records).decode())
    kept = pq.read_table(output, columns=["id", "a"]).to_pydict()
    assert kept == {"id": [2**63, 1, None], "a": ["1", '"1"', None]}


def test_a_table_resumes_into_parquet(folder, tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    rows = [(n, f"[{n}.5]") for n in range(9000)]
    (tmp_path / "a.csv").write_text(as_csv(("id", "x"), rows))
    command = ("run", folder, tmp_path / "a.csv", "-o", tmp_path / "out.parquet", "--resume")
    assert run_program(*command, preexec_fn=fill_the_disk, restore_signals=False).returncode == 1
    for _ in range(2):
        resumed = run_program(*command)
        assert (resumed.returncode, "resuming after" in resumed.stderr) == (0, True)
        table = pq.read_table(tmp_path / "out.parquet").to_pydict()
        assert list(zip(table["id"], table["mean"], strict=True)) == [
            (str(n), n + 0.5) for n, _ in rows
        ]
    (tmp_path / "a.csv").write_text(as_csv(("id", "x"), [*rows, (1, "[1]")]))
    assert "the input has grown" in run_program(*command).stderr
    assert pq.read_table(tmp_path / "out.parquet").num_rows == len(rows)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl.gz", gzip.compress(b'{"x": [1]}\n' * 9)[:-5], "damaged or cut short"),
        ("a.parquet", b"id,x\n", "cannot be read as Parquet"),
        ("a.txt", b"id,x\n1,[2]\n", "ends in .csv or .tsv"),
        ("a.csv", b"id,y\n1,[2]\n", "has no column 'x'"),
    ],
    ids=range(4),
)
def test_a_file_that_cannot_be_read_leaves_no_output(folder, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    done = run_program("run", folder, tmp_path / name, "-o", tmp_path / "out.jsonl")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert not (tmp_path / "out.jsonl").exists()


def test_the_advice_on_an_ordinary_record_can_be_followed(embedder, tmp_path):
    def run(record, *flags):
        return run_program("run", embedder, *flags, input=json.dumps(record))

    record = {"id": 7, "text": "I", "a": 1, "b": 2}
    assert "name it with --keep" in run(record, "-", "-o", tmp_path / "a.npy").stderr
    assert run(record, "-", "-o", tmp_path / "b.npy", "--keep", "a", "b").returncode == 0
    kept = json.loads(run(record, "--keep", "a", "-", "--keep", "b").stdout)
    assert (kept["id"], kept["a"], kept["b"]) == (7, 1, 2)
    assert run(record, "-", "stray").returncode == 2
    for record in ({"text": None}, {"body": "I"}):
        assert "no string under 'text'" in run(record, "-").stdout
