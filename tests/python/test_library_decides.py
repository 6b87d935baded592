"""A published model is exported as its own library runs it, or the user is asked to choose."""

import pytest
import tokenizers
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny_models import (
    WORDS,
    assert_near,
    described,
    edit_json,
    in_one_batch,
    planned,
    save_pretrained,
    save_tiny_model,
    tokenizer,
)

from lengthwise.exporter.errors import ExportError

CLASSIFIER = "AutoModelForSequenceClassification"


@pytest.mark.parametrize(
    ("stated", "choices", "reads", "takes"),
    [
        (512, {}, 512, 2048),
        (8192, {}, 8192, 8192),
        (None, {}, 9000, 8192),
        (8192, {"longest": 100}, 100, 100),
    ],
)
def test_a_text_is_read_as_far_as_its_library_reads_it(stated, choices, reads, takes, tmp_path):
    save_pretrained(tmp_path, "modernbert", CLASSIFIER, num_labels=1, max_position_embeddings=9000)
    edit_json(
        tmp_path / "tokenizer_config.json", **({"model_max_length": stated} if stated else {})
    )
    annotation = described(tmp_path, **choices).annotation
    assert (annotation.text["max_tokens"], annotation.lengths["l_tok"].max) == (reads, takes)


@pytest.mark.parametrize(
    ("file", "entry"),
    [
        ("config.json", {"AutoModel": "own.Model"}),
        ("tokenizer_config.json", {"AutoTokenizer": [None, "own.Words"]}),
    ],
)
def test_a_models_own_code_is_never_dropped_unasked(file, entry, tmp_path):
    folder = save_tiny_model(tmp_path / "m")
    edit_json(folder / file, auto_map=entry)
    with pytest.raises(ExportError, match=r"--trust-remote-code.*--ignore-remote-code"):
        described(folder)
    assert "tokenizer.json" in described(folder, ignore_remote_code=True).files


def test_a_regression_is_no_reranker(tmp_path):
    save_pretrained(tmp_path, "bert", CLASSIFIER, num_labels=1, problem_type="regression")
    description = described(tmp_path)
    assert description.annotation.source["task"] == "classification"
    assert description.outputs["logits"]["activation"] == "none"


def test_a_cross_encoder_keeps_its_labels(tmp_path):
    labels = ["contradiction", "entailment", "neutral"]
    source = save_pretrained(tmp_path / "a", "bert", CLASSIFIER, id2label=dict(enumerate(labels)))
    CrossEncoder(str(source)).save(str(tmp_path / "b"), create_model_card=False)
    assert planned(tmp_path / "b").annotation.outputs[0].labels == labels


def test_a_model_with_no_table_of_token_types_gets_its_tokenizers(tmp_path):
    config = transformers.GPT2Config(
        vocab_size=50,
        n_positions=40,
        n_embd=16,
        n_layer=1,
        n_head=2,
        num_labels=3,
        initializer_range=0.3,
    )
    model, words = transformers.GPT2ForSequenceClassification(config).eval(), tokenizer()
    model.save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    edit_json(
        tmp_path / "tokenizer_config.json",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )
    given = words("the ferry", "last bus", return_token_type_ids=True, return_tensors="pt")
    [(logits,)] = in_one_batch(planned(tmp_path), [{name: x[0] for name, x in given.items()}])
    assert_near(logits, model(**given).logits[0])


def test_a_tokenizer_file_that_transformers_would_replace_needs_a_choice(tmp_path):
    save_pretrained(tmp_path)
    own = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    # The class lowers the case and splits words into pieces, and the file does neither.
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    library, text = transformers.AutoTokenizer.from_pretrained(tmp_path), " ".join(WORDS).title()
    with pytest.raises(ExportError, match=r"tokenizer\.json makes .* --tokenizer file"):
        described(tmp_path, pooling="mean")
    ids = {
        choice: tokenizers.Tokenizer.from_str(
            described(tmp_path, pooling="mean", tokenizer=choice).files["tokenizer.json"]
        )
        .encode(text)
        .ids
        for choice in ("file", "library")
    }
    assert ids["file"] == own.encode(text).ids != library.encode(text) == ids["library"]


def test_a_setting_that_only_a_long_text_shows_fails_the_export(tmp_path, monkeypatch):
    encode = SentenceTransformer.encode_document

    def with_a_new_setting(self, texts, **options):
        return encode(self, texts, **options) * (-1 if len(texts[0]) > 200 else 1)

    monkeypatch.setattr(SentenceTransformer, "encode_document", with_a_new_setting)
    with pytest.raises(
        ExportError, match="answer to a page of text as a document is not its library's"
    ):
        planned(save_tiny_model(tmp_path / "m"))


def test_every_prompt_keeps_its_name(tmp_path):
    prompts = {"query": "query : ", "document": "", "plain": ""}
    folder = save_tiny_model(tmp_path / "m", prompts=prompts)
    assert described(folder).annotation.text["prompts"] == prompts
