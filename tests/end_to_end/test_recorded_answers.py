"""Each load asks the questions that the model's library answered at the export."""

import json
import shutil
import signal

import pytest
import torch
import yaml
from http_calls import answer
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sparse_encoder.modules import SpladePooling
from serving import Served, assert_close, check_folders, run_program
from text_models import WIDTH, lower_the_case, make_tokenizer, save_network, write_folder

# For each model, every setting that its export writes and that changes some answer.
SETTINGS = {
    "embedding": [
        *("source.task", "source.similarity", "text.tokenizer", "text.max_tokens"),
        *("text.max_query_tokens", "text.max_document_tokens", "text.truncation_side"),
        *("text.default_prompt", "text.prompts.query", "text.prompts.document"),
    ],
    "sparse-embedding": ["outputs.0.max_active"],
    "reranking": ["outputs.0.activation", "text.type_ids", "text.max_tokens"],
    "classification": ["outputs.0.activation", "outputs.0.labels"],
    "tagging": ["outputs.0.labels", "text.max_tokens"],
    "question-answering": ["text.context_first"],
}
CASES = [(task, path) for task, paths in SETTINGS.items() for path in paths]


def save_unusual(folder, task):
    """With no setting at its default."""
    types = [] if task == "reranking" else ["token_type_ids"]
    tokenizer = make_tokenizer(
        padding_side="left",
        truncation_side="left" if task == "embedding" else "right",
        model_input_names=["input_ids", "attention_mask", *types],
    )
    more = {"problem_type": "multi_label_classification"} if task == "classification" else {}
    root, model = save_network(folder, task, tokenizer, **more), None
    if task == "embedding":
        encoder = modules.Transformer(root, query_length=12, document_length=30)
        model = SentenceTransformer(
            modules=[encoder, modules.Pooling(WIDTH)],
            prompts={"query": "ask: ", "document": "tell: ", "other": "so, "},
            default_prompt_name="other",
            similarity_fn_name="dot",
        )
    elif task == "sparse-embedding":
        encoder = modules.Transformer(root, transformer_task="fill-mask")
        model = SparseEncoder(modules=[encoder, SpladePooling()], max_active_dims=9)
    elif task == "reranking":
        model = CrossEncoder(root, activation_fn=torch.nn.Tanh())
    if model is not None:
        model.save(root, create_model_card=False)
    if task == "embedding":
        lower_the_case(folder)
    return folder


def remove(folder, path: str) -> None:
    place = settings = yaml.safe_load((folder / "model.yaml").read_text())
    *steps, last = path.split(".")
    for step in steps:
        place = place[int(step) if step.isdigit() else step]
    del place[last]
    (folder / "model.yaml").write_text(yaml.safe_dump(settings))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return {task: save_unusual(tmp_path_factory.mktemp(task), task) for task in SETTINGS}


@pytest.fixture(scope="module")
def exported(sources, tmp_path_factory):
    root = tmp_path_factory.mktemp("exported")
    return {task: write_folder(root / task, source, task) for task, source in sources.items()}


@pytest.fixture(scope="module")
def verdicts(exported, tmp_path_factory):
    root = tmp_path_factory.mktemp("edited")
    for task, folder in exported.items():
        # It is written out again, like the others, and gains what changes no answer.
        remove(shutil.copytree(folder, root / task), "format")
        with (root / task / "model.yaml").open("a") as file:
            file.write("batching: {max_rows: 3}\n")
    for task, path in CASES:
        remove(shutil.copytree(exported[task], root / f"{task} {path}"), path)
    return check_folders(root)


@pytest.mark.parametrize("task", SETTINGS)
def test_a_folder_with_all_its_settings_loads(verdicts, task):
    assert verdicts[task].startswith("ok")


@pytest.mark.parametrize(("task", "path"), CASES)
def test_a_folder_that_has_lost_one_does_not(verdicts, task, path):
    verdict = verdicts[f"{task} {path}"]
    assert verdict.startswith("FAIL")
    assert f"model.yaml has changed in {path}. " in verdict
    assert "run: lengthwise record " in verdict


def test_recording_again_accepts_a_deliberate_edit(exported, sources, tmp_path):
    folder = shutil.copytree(exported["embedding"], tmp_path / "m")
    remove(folder, "text.default_prompt")
    command = run_program("check", folder).stdout.partition("run: lengthwise ")[2].split()
    assert run_program(*command).returncode == 0
    library = SentenceTransformer(str(sources["embedding"]))
    with Served(folder) as server:
        [vector] = answer(server, "/embed", {"inputs": "A ferry."})
    assert_close(torch.tensor(vector).numpy(), library.encode("A ferry.", prompt=""))
    remove(folder, "text.max_tokens")
    assert "has changed in text.max_tokens. " in run_program("check", folder).stdout


@pytest.mark.parametrize("name", ["tokenizer.json", "probes.jsonl", "answers.jsonl"])
def test_a_half_copied_file_fails_the_load_and_the_old_model_serves_on(exported, name, tmp_path):
    folder = shutil.copytree(exported["embedding"], tmp_path / "m")
    with Served(folder) as server:
        before = answer(server, "/embed", {"inputs": "A ferry."})
        (folder / name).write_bytes((folder / name).read_bytes()[:-40])
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log(f"reloaded in part.*{name}.*copy it again")
        assert answer(server, "/embed", {"inputs": "A ferry."}) == before
    assert run_program("check", folder).returncode == 1


def test_a_long_question_is_not_run_at_a_load(exported):
    lines = map(json.loads, (exported["embedding"] / "answers.jsonl").read_text().splitlines()[1:])
    is_long = {
        len(line["texts"][0][0]) > 100: "answers" in line
        for line in lines
        if "prompt_name" not in str(line)
    }
    assert is_long == {False: True, True: False}
