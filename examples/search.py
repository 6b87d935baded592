"""Indexes the paragraphs of text files, finds those nearest to a question, and reranks them.

python examples/search.py "How do I stop a server without losing calls?" docs/deployment.md
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from serving import serve

HOME = Path("models/search")
MODELS = {
    "embedder": "sentence-transformers/all-MiniLM-L6-v2",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
# The embedder compares the question with every paragraph at once. The reranker reads the two
# together, which is slower and better, so it gets only this many.
CANDIDATES = 30
SHOWN = 3


@dataclass(frozen=True)
class Paragraph:
    file: Path
    text: str


def paragraphs_of(files: Sequence[Path]) -> Iterator[Paragraph]:
    for file in files:
        try:
            text = file.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            sys.exit(f"cannot read {file} as UTF-8: {error}")
        for block in re.split(r"\n\s*\n", text):
            if words := block.split():
                yield Paragraph(file, " ".join(words))


parser = argparse.ArgumentParser(description="Searches text files for the answer to a question.")
parser.add_argument("question")
parser.add_argument("files", nargs="+", type=Path)
arguments = parser.parse_args()
paragraphs = list(paragraphs_of(arguments.files))
if not paragraphs:
    parser.error("the files hold no text")

for name, source in MODELS.items():
    if not (HOME / name).exists():
        subprocess.run(
            ["lengthwise-export", source, HOME / name], stdout=subprocess.DEVNULL, check=True
        )

with serve(HOME) as client:
    # Each text is a request of its own, and the server batches them.
    replies = client.imap((paragraph.text for paragraph in paragraphs), model="embedder")
    index = np.stack([reply["embedding"] for reply in replies])

    question = client.infer(arguments.question, model="embedder")["embedding"]
    nearest = [paragraphs[place] for place in np.argsort(-index @ question)[:CANDIDATES]]

    pairs = [(arguments.question, paragraph.text) for paragraph in nearest]
    scores = client.infer(pairs, model="reranker")["logits"].ravel()

for place in np.argsort(-scores)[:SHOWN]:
    print(f"{scores[place]:6.2f}  {nearest[place].file}: {nearest[place].text}")
