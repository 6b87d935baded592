"""Tiny models for each text task, as folders that are quick to make.

The exporter describes each and saves its tokenizer. Only the compiling is left out: the module is
traced to TorchScript instead.
"""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import sentence_transformers
import tokenizers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sparse_encoder import modules as sparse_modules

from lengthwise.exporter.annotation import Output
from lengthwise.exporter.checking import questions
from lengthwise.exporter.packaging.reference import write_answers
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.loading import load
from lengthwise.exporter.sources.huggingface.source import Source
from tokenizing.texts import PROSE

MAX_TOKENS = 48
WIDTH = 16
PROMPTS = {"query": "ask: ", "document": "tell: "}
LONG = " ".join(PROSE[10:22])
TEXTS = [
    "How does a canal lock work?",
    "",
    LONG,
    " Caf\xe9 na\xefve \u4e2d\u6587 \U0001f41d  bees\tswarming [MASK] unquestionably ",
    "I",
]

_TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
_HEADS = {
    "embedding": ("AutoModel", {}),
    "sparse-embedding": ("AutoModelForMaskedLM", {}),
    "reranking": ("AutoModelForSequenceClassification", {"num_labels": 1}),
    "classification": (
        "AutoModelForSequenceClassification",
        {"id2label": dict(enumerate(["sad", 'so "so"', "glad"]))},
    ),
    "tagging": ("AutoModelForTokenClassification", {"id2label": dict(enumerate(_TAGS))}),
    "question-answering": ("AutoModelForQuestionAnswering", {}),
}
TASKS = tuple(_HEADS)


def assert_records(actual, expected):
    """Equal, except that scores are only close."""
    actual = [
        {key: record[key] for key in other} for record, other in zip(actual, expected, strict=True)
    ]
    assert actual == [{**x, "score": pytest.approx(x["score"], abs=1e-4)} for x in expected]


def make_tokenizer(**settings):
    trained = tokenizers.BertWordPieceTokenizer(lowercase=False)
    # Training breaks ties by the pieces' numbers, and numbers these at random unless given them.
    words = trained.pre_tokenizer.pre_tokenize_str(trained.normalize(" ".join(PROSE)))
    inner = sorted({f"##{letter}" for word, _ in words for letter in word[1:]})
    given = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *inner]
    trained.train_from_iterator(PROSE, vocab_size=400, special_tokens=given, show_progress=False)
    vocabulary = {piece: index for index, piece in enumerate(sorted(trained.get_vocab()))}
    settings = {"do_lower_case": False, "model_max_length": MAX_TOKENS, **settings}
    return transformers.BertTokenizer(vocab=vocabulary, **settings)


def save_network(folder: Path, task: str, tokenizer, **more) -> str:
    """As transformers saves it. `more` is for its config."""
    kind, settings = _HEADS[task]
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=WIDTH,
        max_position_embeddings=2 * MAX_TOKENS,
        initializer_range=0.5,
        **settings | more,
    )
    torch.manual_seed(0)
    getattr(transformers, kind).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def lower_the_case(folder: Path) -> None:
    """As sentence-transformers saved that setting before version 6."""
    file = folder / "sentence_bert_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"do_lower_case": True}))


def save_source(folder: Path, task: str) -> Path:
    """The model as its own library saves it."""
    save_network(folder, task, make_tokenizer())
    if task == "embedding":
        stages = [modules.Transformer(str(folder)), modules.Pooling(WIDTH)]
        model = sentence_transformers.SentenceTransformer(modules=stages, prompts=PROMPTS)
        model.save(str(folder), create_model_card=False)
        lower_the_case(folder)
    if task == "sparse-embedding":
        encoder = modules.Transformer(str(folder), transformer_task="fill-mask")
        model = sentence_transformers.SparseEncoder(
            modules=[encoder, sparse_modules.SpladePooling()]
        )
        model.save(str(folder), create_model_card=False)
    return folder


class _Positional(torch.nn.Module):
    def __init__(self, module, inputs, outputs) -> None:
        super().__init__()
        self.module, self.inputs, self.outputs = module, inputs, outputs

    def forward(self, *tensors):
        results = self.module(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def write_folder(folder: Path, source: Path, task: str, **choices) -> Path:
    described = load(Source(ModelFiles(str(source)), task, **choices))
    names = [tensor.name for tensor in described.annotation.inputs]
    usual = ("embeddings", "kept") if task == "token-embedding" else ("embedding",)
    outputs = described.outputs or {name: {} for name in usual}
    module = _Positional(described.module.eval(), names, list(outputs))
    padded = torch.ones(2, 7, dtype=torch.int64).tril(5)
    example = (padded,) * len(names)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        shapes = [[{2: "b", 7: "l_tok"}.get(n, n) for n in y.shape] for y in module(*example)]
        traced = torch.jit.trace(module, example, check_trace=False)
        folder.mkdir(parents=True)
        traced.save(str(folder / "model.pt"))
    entries = [
        Output(name, "bool" if name == "kept" else "float32", tuple(shape), **keys)
        for (name, keys), shape in zip(outputs.items(), shapes, strict=True)
    ]
    annotation = replace(described.annotation, outputs=tuple(entries))
    if answers := questions.ask(
        lambda row: traced(*row), annotation, described.questions, "cpu", 1e-4
    ):
        write_answers(folder / "answers.jsonl", annotation, answers)
    for name, text in {**described.files, "model.yaml": annotation.to_yaml("model.pt")}.items():
        (folder / name).write_text(text)
    return folder
