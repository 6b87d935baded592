"""Nested inputs with two lengths: a score for every residue-atom pair."""

from pathlib import Path

import torch
from serving import compare, serve

import lengthwise


class PairScorer(torch.nn.Module):
    def forward(
        self, protein: dict[str, torch.Tensor], ligand: dict[str, torch.Tensor]
    ) -> torch.Tensor:
        offsets = ligand["position"][:, None] - protein["position"][:, :, None]
        # Each atom as its residue sees it.
        local: torch.Tensor = offsets @ protein["rotation"]
        return protein["features"] @ ligand["features"].mT - local[..., 0].abs()


def make_complex(residues: int, atoms: int) -> dict[str, dict[str, torch.Tensor]]:
    protein = {
        "features": torch.randn(residues, 8),
        "rotation": torch.linalg.qr(torch.randn(residues, 3, 3)).Q,
        "position": torch.randn(residues, 3),
    }
    ligand = {"features": torch.randn(atoms, 8), "position": torch.randn(atoms, 3)}
    return {"protein": protein, "ligand": ligand}


torch.manual_seed(0)
scorer, folder = PairScorer(), Path("models/scorer")
lengthwise.export(
    scorer,
    folder,
    inputs={  # Dots nest: forward() takes the dicts `protein` and `ligand`.
        "protein.features": "(b, l_res, m_feat)",
        "protein.rotation": "(b, l_res, 3, 3)",
        "protein.position": "(b, l_res, 3)",
        "ligand.features": "(b, l_atm, m_feat)",
        "ligand.position": "(b, l_atm, 3)",
    },
    lengths={"l_res": {"max": 300}, "l_atm": {"max": 60}},
    example=make_complex(50, 12),
    outputs=["score"],
)

items = [make_complex(10, 3), make_complex(20, 6), make_complex(12, 20)]
with serve(folder) as client:
    replies = client.map(items)
for item, reply in zip(items, replies, strict=True):
    batch = {part: {name: x[None] for name, x in item[part].items()} for part in item}
    compare("score", reply["score"], scorer(**batch)[0])
