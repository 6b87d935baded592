"""What would change an answer is honoured or refused by name, and no answer is made up."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
import transformers
from http_calls import answer, call
from sentence_transformers import CrossEncoder, SentenceTransformer
from serving import Served, assert_close, run_program
from text_models import LONG, MAX_TOKENS, make_tokenizer, save_network, write_folder

import lengthwise

TEXT = "The ferry waits."
RERANK = {"query": "Who waits?", "documents": [TEXT, "A lock."]}


@pytest.fixture
def client(text_server):
    with lengthwise.Client(text_server.address) as connected:
        yield connected


@pytest.mark.parametrize(
    ("route", "body", "name"),
    [
        ("embedding/v1/embeddings", {"input": TEXT, "late_chunking": True}, "late_chunking"),
        ("embedding/v1/embeddings", {"input": TEXT, "input_type": "clustering"}, "clustering"),
        ("embedding/embed", {"inputs": TEXT, "top_k": 1}, "top_k"),
        ("embedding/embed", {"inputs": [2, 9, 3], "input_type": "query"}, "input_type"),
        (
            "classification",
            {"inputs": TEXT, "parameters": {"candidate_labels": ["a"]}},
            "candidate_labels",
        ),
        ("classification", {"inputs": [TEXT, TEXT]}, "could be two texts or one pair"),
        ("reranking/v1/rerank", RERANK | {"rank_fields": ["title", "text"]}, "rank_fields"),
        ("reranking/v1/rerank", RERANK | {"max_chunks_per_doc": 4}, "max_chunks_per_doc"),
        ("tagging", {"inputs": TEXT, "parameters": {"prompt_name": "query"}}, "prompt_name"),
        ("embedding/v1/embeddings", {"input": [TEXT, math.nan]}, "input[1]"),
        ("embedding/embed", {"inputs": [math.nan, TEXT]}, "inputs[0]"),
        ("reranking/v1/rerank", RERANK | {"query": math.inf}, "query"),
    ],
)
def test_a_route_refuses_by_name(text_server, route, body, name):
    reply = call(text_server, f"/models/{route}", body)
    assert reply.status in (400, 422)
    assert name in reply.body.decode()


def test_openais_route_honours_what_other_servers_add_to_it(text_server, text_sources):
    library = SentenceTransformer(str(text_sources["embedding"]))

    def embedded(text, **fields):
        reply = answer(text_server, "/v1/embeddings", {"input": text, "user": "u", **fields})
        return np.array(reply["data"][0]["embedding"])

    assert_close(embedded("NaN", normalize=False), library.encode("NaN"))
    for fields in {"input_type": "query"}, {"task": "retrieval.query"}:
        assert_close(embedded(TEXT, normalize=False, **fields), library.encode_query(TEXT))
    library.max_seq_length, library.tokenizer.truncation_side = 9, "left"
    cut = embedded(LONG, normalize=False, truncate_prompt_tokens=9, truncation_side="left")
    assert_close(cut, library.encode(LONG))


def test_a_document_comes_back_whole_and_is_ranked_by_the_field_asked_for(
    text_server, text_sources
):
    documents = [
        {"id": 7, "title": TEXT, "text": "x"},
        {"id": "b", "title": "A lock.", "text": "y"},
    ]
    body = RERANK | {"documents": documents, "rank_fields": ["title"], "return_documents": True}
    results = answer(text_server, "/v1/rerank", body)["results"]
    ranks = CrossEncoder(str(text_sources["reranking"])).rank(RERANK["query"], RERANK["documents"])
    assert [x["document"] for x in results] == [documents[x["corpus_id"]] for x in ranks]


def test_grpc_refuses_what_it_would_otherwise_drop(client, text_sources):
    pair = transformers.AutoTokenizer.from_pretrained(text_sources["reranking"])("Who?", TEXT)
    for model, item, parameters, words in [
        ("embedding", TEXT, {"normalize": True}, "normalize is for a task's answer"),
        ("embedding", TEXT, {"normalise": True}, "did you mean 'normalize'"),
        ("embedding", TEXT, {"sample_rate": 0}, "sample_rate"),
        ("reranking", pair["input_ids"], {}, "holds a pair, which needs token_type_ids"),
        ("tagging", pair["input_ids"][:2], {"answer": True}, "send text"),
    ]:
        with pytest.raises(lengthwise.InferenceError, match=words):
            client.infer(item, model=model, parameters=parameters)
    assert (
        client.infer(pair.data, model="reranking")["logits"]
        == client.infer(("Who?", TEXT), model="reranking")["logits"]
    )


def changed_folder(tmp_path, task, change, **choices):
    """`change` is given the model, before it is exported."""
    root = save_network(tmp_path / "source", task, make_tokenizer())
    model = getattr(
        transformers, json.loads((tmp_path / "source/config.json").read_text())["architectures"][0]
    ).from_pretrained(root)
    with torch.no_grad():
        change(model)
    model.save_pretrained(root)
    return root, write_folder(tmp_path / "m", root, task, **choices)


def test_confident_scores_are_ranked_by_their_logits(tmp_path):
    source, folder = changed_folder(tmp_path, "reranking", lambda x: x.classifier.bias.fill_(30))
    texts = [" ".join(LONG.split()[at : at + 5]) for at in range(8)]
    ranks = CrossEncoder(source).rank("Who?", texts, activation_fn=torch.nn.Identity())
    with Served(folder) as server:
        body = {"query": "Who?", "documents": texts, "top_n": 3}
        results = answer(server, "/v1/rerank", body)["results"]
    assert [x["relevance_score"] for x in results] == [1] * 3
    assert [x["index"] for x in results] == [x["corpus_id"] for x in ranks[:3]]


def test_an_answer_that_is_not_finite_is_an_error_at_every_door(tmp_path):
    mask = make_tokenizer().mask_token_id
    _, folder = changed_folder(
        tmp_path,
        "classification",
        lambda x: x.bert.embeddings.word_embeddings.weight[mask].fill_(math.nan),
    )
    with Served(folder, "--check", "off") as server, lengthwise.Client(server.address) as client:
        assert call(server, "/predict", {"inputs": TEXT}).status == 200
        assert call(server, "/predict", {"inputs": "[MASK]"}).status == 424
        with pytest.raises(lengthwise.InferenceError, match=r"INTERNAL.* item 1 has NaN"):
            client.infer([TEXT, "[MASK]"])
        assert server.count("non_finite_answers_total", "m") == 2
    finished = run_program("run", folder, "-", "--check", "off", input='"[MASK]"')
    assert "NaN or infinity" in json.loads(finished.stdout)["error"]


def test_ids_that_could_be_openais_are_refused_on_its_route(text_folders, tmp_path):
    folder = shutil.copytree(text_folders / "embedding", tmp_path / "m")
    saved = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(saved | {"post_processor": None}))
    (folder / "probes.jsonl").write_text("")
    (folder / "answers.jsonl").unlink()
    with Served(folder) as server:
        refusal = call(server, "/v1/embeddings", {"input": [[150, 191]]})
        assert "check_embedding_ctx_length=False" in refusal.json()["error"]["message"]
        assert call(server, "/embed", {"inputs": [[150, 191]]}).status == 200


def test_a_text_that_the_library_reads_and_the_export_cannot_is_refused(text_folders, tmp_path):
    folder = shutil.copytree(text_folders / "reranking", tmp_path / "m")
    settings = (folder / "model.yaml").read_text()
    (folder / "model.yaml").write_text(settings.replace(f"max: {2 * MAX_TOKENS}", "max: 30"))
    (folder / "answers.jsonl").unlink()
    with Served(folder) as server:
        assert call(server, "/v1/rerank", RERANK).status == 200
        assert (
            "--max-length"
            in call(server, "/v1/rerank", RERANK | {"documents": [LONG]}).json()["message"]
        )


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_the_folders_overflow_holds_for_text(text_sources, task, tmp_path):
    with Served(
        write_folder(tmp_path / "m", text_sources[task], task, overflow="reject")
    ) as server:
        assert call(server, "/", {"inputs": TEXT}).status == 200
        assert f"at most {MAX_TOKENS} tokens" in call(server, "/", {"inputs": LONG}).json()["error"]
