"""Small random models, saved by the real transformers and sentence-transformers."""

import json
import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers
import yaml
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from small_modules import stored_graph

import lengthwise
from harness.server import Server
from lengthwise.exporter.checking import planning
from lengthwise.exporter.packaging import pipeline
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import collate, row_of, sizes_of
from lengthwise.exporter.sources.huggingface.catalog import detect_task
from lengthwise.exporter.sources.huggingface.files import ModelFiles
from lengthwise.exporter.sources.huggingface.loading import load
from lengthwise.exporter.sources.huggingface.source import Source
from lengthwise.exporter.target import Target

WIDTH = 16
VOCABULARY = 50
POSITIONS = 42

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 2 * WIDTH,
    "max_position_embeddings": POSITIONS,
    # Large weights make attention uneven, so that a wrong mask or position shows.
    "initializer_range": 0.3,
}
_DECODER = {"num_key_value_heads": 1, "head_dim": 8}
_WINDOWS = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "bert": {},
    "distilbert": {"hidden_dim": 2 * WIDTH},
    "roberta": {"type_vocab_size": 1},
    "xlm-roberta": {"type_vocab_size": 1},
    "mpnet": {},
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2, "pad_token_id": 0},
    "qwen3": _DECODER,
    "gemma3_text": {**_DECODER, **_WINDOWS, "use_bidirectional_attention": True},
    "gte": {},
    "nomic_bert": {},
    "t5": {"d_kv": 8, "d_ff": 2 * WIDTH},
    "esm": {"position_embedding_type": "rotary", "pad_token_id": 0, "mask_token_id": 4},
}
WORDS = "what does the ferry wait waits for as ever last bus yes no query passage , . ? :".split()  # noqa: SIM905
TEXTS = ["bus", "The ferry waits , as ever .", "what does the last ferry wait for ? " * 4, "no yes"]


def save_pretrained(folder: Path, family="bert", kind="AutoModel", **settings) -> Path:
    """With a tokenizer."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family] | settings)
    getattr(transformers, kind).from_config(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def save_tiny_model(folder: Path, family="bert", pooling="mean", head=(), **options) -> Path:
    encoder = save_pretrained(folder.with_name(f"{folder.name}-encoder"), family)
    stages = [modules.Transformer(str(encoder)), modules.Pooling(WIDTH, pooling), *head]
    model = SentenceTransformer(modules=stages, device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return folder


def edit_json(path: Path, **changes) -> None:
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def tokenizer():
    special = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
    vocabulary = {word: index for index, word in enumerate([*special.values(), *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokens = {f"{role}_token": token for role, token in special.items()}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **tokens)


def described(folder, task=None, **choices):
    files = ModelFiles(str(folder))
    return load(Source(files, task or detect_task(files, "pooling" in choices), **choices))


def planned(folder, task=None, layout=None, dtype="float32", **choices):
    return planning.plan(described(folder, task, **choices), Target(dtype=dtype), layout)


def in_one_batch(plan, items, serve=False):
    """Each item's outputs, from the stored graph in this process, or else from a server."""
    annotation = plan.annotation
    sent = [x.name for x in annotation.inputs if x.derive is None]
    items = [{k: torch.as_tensor(item[k]) for k in sent if k in item} for item in items]
    if serve:
        return _served(plan, items)
    rows = [row_of(annotation, item) for item in items]
    results = stored_graph(plan)(collate(annotation, rows))
    return check.split(annotation, results, [sizes_of(annotation, row) for row in rows])


def _served(plan, items):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        pipeline.write(plan, folder, Target())
        settings = yaml.safe_load((folder / "model.yaml").read_text())
        settings["batching"] = {"grouper": "fifo", "max_rows": len(items), "max_wait": "60s"}
        (folder / "model.yaml").write_text(yaml.safe_dump(settings))
        with (
            Server(folder) as server,
            lengthwise.Client(server.address) as client,
        ):
            replies = client.map([{k: x.numpy() for k, x in item.items()} for item in items])
            assert server.metrics().sum("lengthwise_batches_total") == 1
    return [[torch.tensor(reply[x.name]) for x in plan.annotation.outputs] for reply in replies]


def assert_near(actual, expected, tolerance=1e-5):
    expected = torch.as_tensor(expected).detach()
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max())
