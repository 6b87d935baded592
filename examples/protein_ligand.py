"""Nested inputs with two lengths, over gRPC: a score for every residue-atom pair."""

from pathlib import Path

import torch
from serving import call_all, compare, serve


class PairScorer(torch.nn.Module):
    def forward(
        self, protein: dict[str, torch.Tensor], ligand: dict[str, torch.Tensor]
    ) -> torch.Tensor:
        offsets = ligand["position"][:, None] - protein["position"][:, :, None]
        # Each atom as its residue sees it. Padding with zeros would make this inverse fail.
        local: torch.Tensor = offsets @ torch.linalg.inv(protein["rotation"]).mT
        return protein["features"] @ ligand["features"].mT - local[..., 0].abs()


def make_complex(residues: int, atoms: int) -> dict[str, torch.Tensor]:
    return {
        "protein.features": torch.randn(residues, 8),
        "protein.rotation": torch.linalg.qr(torch.randn(residues, 3, 3)).Q,
        "protein.position": torch.randn(residues, 3),
        "ligand.features": torch.randn(atoms, 8),
        "ligand.position": torch.randn(atoms, 3),
    }


def as_batch(item: dict[str, torch.Tensor], part: str) -> dict[str, torch.Tensor]:
    return {key.split(".")[1]: leaf[None] for key, leaf in item.items() if key.startswith(part)}


torch.manual_seed(0)
scorer = PairScorer()
items = [make_complex(10, 3), make_complex(20, 6), make_complex(12, 20)]
with serve(scorer, Path(__file__).with_suffix(".yaml")) as server:
    replies = call_all(server, items)
for item, reply in zip(items, replies, strict=True):
    compare("score", reply["score"], scorer(as_batch(item, "protein"), as_batch(item, "ligand"))[0])
