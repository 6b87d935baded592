"""Other people's clients for text, unchanged, and the OpenAPI document."""

import asyncio

import cohere
import jsonschema
import numpy as np
import openai
import openapi_spec_validator
import pytest
import sentence_transformers
from http_calls import answer, call
from langchain_openai import OpenAIEmbeddings
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference
from serving import Served, assert_close
from text_models import MAX_TOKENS, TASKS, TEXTS

QUERY = "Why do bees swarm?"
WORDS = [text for text in TEXTS if text]


@pytest.fixture(scope="module")
def embed(text_sources):
    model = sentence_transformers.SentenceTransformer(str(text_sources["embedding"]))
    return lambda texts, **options: model.encode(texts, normalize_embeddings=True, **options)


@pytest.fixture(scope="module")
def ranks(text_sources):
    return sentence_transformers.CrossEncoder(str(text_sources["reranking"])).rank(QUERY, WORDS)


@pytest.fixture(scope="module")
def sdk(text_server):
    return openai.OpenAI(base_url=f"{text_server.url}/v1", api_key="unused", max_retries=0)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 4}])
def test_openai_embeds(sdk, embed, options):
    reply = sdk.embeddings.create(model="text-embedding-3-small", input=TEXTS, **options)
    expected = embed(TEXTS, truncate_dim=options.get("dimensions"))
    assert_close(np.array([row.embedding for row in reply.data]), expected)
    assert [row.index for row in reply.data] == list(range(len(TEXTS)))
    assert reply.model == "embedding"


def test_openai_counts_tokens_and_takes_the_models_own_ids(sdk, text_server):
    (tokens,) = answer(text_server, "/models/embedding/tokenize", {"inputs": QUERY})
    of_text = sdk.embeddings.create(model="embedding", input=QUERY)
    assert of_text.usage.prompt_tokens == of_text.usage.total_tokens == len(tokens)
    assert sdk.embeddings.create(model="embedding", input=[x["id"] for x in tokens]) == of_text


def test_openai_lists_models_and_reads_errors(sdk):
    assert [model.id for model in sdk.models.list()] == sorted(TASKS)
    assert sdk.models.retrieve("tagging").id == "tagging"
    with pytest.raises(openai.NotFoundError, match="no model 'a/b'") as caught:
        sdk.models.retrieve("a/b")
    assert caught.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError, match="the model is for tagging") as caught:
        sdk.embeddings.create(model="tagging", input=QUERY)
    assert caught.value.type == "invalid_request_error"


def test_langchain_embeds(text_server, embed):
    url = f"{text_server.url}/v1"
    embeddings = OpenAIEmbeddings(base_url=url, api_key="unused", check_embedding_ctx_length=False)
    assert_close(np.array(embeddings.embed_documents(TEXTS)), embed(TEXTS))
    assert_close(np.array(embeddings.embed_query(QUERY)), embed(QUERY))


@pytest.mark.parametrize("ids", [[10445, 656, 40558, 61941, 30], [40, 30]])
def test_another_vocabularys_ids_are_refused_with_langchains_option(sdk, ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        sdk.embeddings.create(model="text-embedding-ada-002", input=[ids])


def test_llama_index_embeds(text_server, embed):
    embedder = TextEmbeddingsInference(model_name="embedding", base_url=text_server.url)
    assert_close(np.array(embedder.get_text_embedding_batch(WORDS)), embed(WORDS))
    assert_close(np.array(asyncio.run(embedder.aget_query_embedding(QUERY))), embed(QUERY))


def test_llama_index_reranks(text_server, ranks):
    reranker = TextEmbeddingInference(base_url=text_server.url, top_n=3)
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in WORDS]
    found = reranker.postprocess_nodes(nodes, query_str=QUERY)
    assert [node.text for node in found] == [WORDS[rank["corpus_id"]] for rank in ranks[:3]]


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere_reranks(text_server, ranks, kind):
    client = kind(api_key="unused", base_url=text_server.url)
    results = client.rerank(model="rerank-v3.5", query=QUERY, documents=WORDS, top_n=3).results
    assert [(x.index, x.relevance_score) for x in results] == [
        (rank["corpus_id"], pytest.approx(rank["score"], abs=1e-4)) for rank in ranks[:3]
    ]
    with pytest.raises(cohere.BadRequestError, match="documents: is empty"):
        client.rerank(model="rerank-v3.5", query=QUERY, documents=[])


def test_jinas_form_takes_and_returns_documents(text_server, ranks):
    body = {"query": QUERY, "documents": [{"text": x} for x in WORDS], "return_documents": True}
    results = answer(text_server, "/rerank", body)["results"]
    assert [x["document"]["text"] for x in results] == [WORDS[x["corpus_id"]] for x in ranks]


def test_documents_come_back_as_each_dialect_expects(text_server):
    body = {"query": QUERY, "documents": ["a"]}
    assert answer(text_server, "/v1/rerank", body)["results"][0]["document"] == {"text": "a"}
    assert "document" not in answer(text_server, "/v2/rerank", body)["results"][0]
    body["return_documents"] = True
    assert answer(text_server, "/rerank", body)["results"][0]["document"] == "a"


def test_max_tokens_per_doc_cuts_the_document_alone(text_server):
    def score(document, **options):
        body = {"query": QUERY, "documents": [document], **options}
        return answer(text_server, "/v2/rerank", body)["results"][0]["relevance_score"]

    assert score("a a a the the", max_tokens_per_doc=3) == score("a a a") != score("a a a the the")


def test_info_describes_each_kind_of_model(text_server):
    found = {task: answer(text_server, f"/models/{task}/info") for task in TASKS}
    assert found["embedding"]["max_input_length"] == MAX_TOKENS
    assert found["embedding"]["model_type"] == {"embedding": {"pooling": "mean"}}
    assert found["sparse-embedding"]["model_type"] == {"embedding": {"pooling": "splade"}}
    assert found["reranking"]["model_type"]["reranker"]["id2label"] == {"0": "LABEL_0"}
    assert found["classification"]["model_type"]["classifier"]["label2id"]['so "so"'] == 1


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("/predict", {"inputs": "a"}, 422, "/models/NAME before the route, with one of: classif"),
        ("/embed_all", {"inputs": "a"}, 424, "needs a model for token-embedding"),
        ("/models/tagging/embed", {"inputs": "a"}, 424, "the model is for tagging"),
        ("/models/embeding/embed", {"inputs": "a"}, 404, "did you mean 'embedding'?"),
        ("/embed", {"inputs": "a", "prompt_name": "quer"}, 422, "did you mean 'query'?"),
        ("/embed", {"inputs": "a", "dimensions": 0}, 422, "dimensions must be from 1 to 16, got 0"),
        ("/embed", {"inputs": ["a", 1]}, 422, "inputs[1]: must be a string"),
        ("/embed", {"input": "a"}, 422, "inputs: is missing; send a string"),
        ("/embed", {"inputs": [[5, 10**6]]}, 422, "ids 0: input 'input_ids'"),
        ("/models/reranking/predict", {"inputs": ["a", "b", "c"]}, 422, "one text or one pair"),
        ("/", {"inputs": {"question": "", "context": "a"}}, 422, "both need words"),
    ],
)
def test_teis_errors_name_the_cause(text_server, route, body, status, message):
    reply = call(text_server, route, body)
    assert (reply.status, reply.json().keys()) == (status, {"error", "error_type"})
    assert message in reply.json()["error"]


def test_with_one_model_every_route_is_its_own_and_the_log_has_a_call(text_folders, embed):
    with Served(text_folders / "embedding") as server:
        route, body = server.wait_for_log(r"try: curl http://[\d.:]+(\S+) -d '(.*)'").groups()
        assert len(answer(server, route, body.encode())["data"]) == 1
        for route in ("/", "/invocations"):
            assert_close(np.array(answer(server, route, {"inputs": TEXTS})), embed(TEXTS))


def test_the_openapi_document_is_valid_and_its_examples_get_what_it_says(text_server):
    document = answer(text_server, "/openapi.json")
    openapi_spec_validator.validate(document)
    models = {"/predict": "classification", "/embed_sparse": "sparse-embedding"}
    failed = []
    for path, operations in document["paths"].items():
        ((method, operation),) = operations.items()
        sent = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        route = path.format(model="embedding")
        if operation["tags"] == ["TEI"] and path != "/rerank":
            route = f"/models/{models.get(path, 'embedding')}{route}"
        reply = call(text_server, route, sent.get("example"), method=method.upper())
        expected = operation["responses"]["200" if reply.status == 200 else "default"]
        if reply.status != 200:
            failed.append(path.rpartition("/")[2])
            expected = document["components"]["responses"][expected["$ref"].rpartition("/")[2]]
        if sent:
            jsonschema.validate(sent["example"], {**document, **sent["schema"]})
        if received := expected.get("content", {}).get("application/json"):
            jsonschema.validate(reply.json(), {**document, **received["schema"]})
    assert failed == ["embed_all", "load", "unload"]
