"""How an image processor resizes and crops, as model.yaml's `image`.

Each family of processors has its own settings and its own formula for them. So the recipe is found
by what the processor does to a picture, and holds only if it then does the same to others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

# In levels of 255. Pillow rounds otherwise than torchvision, whose resizing is the server's.
_MOST_DIFFERENCE = 2.5
# Of the pictures to try: the height and the width. Their margins are odd, and even.
_SIZES = ((301, 452), (499, 375), (333, 517), (360, 483), (60, 47))
_GRAIN = 6


@dataclass(frozen=True)
class Recipe:
    # The height and the width that the model takes.
    crop: tuple[int, int]
    shortest_edge: int | None = None
    # Without a `shortest_edge`.
    size: tuple[int, int] = (0, 0)
    interpolation: str = "bilinear"
    rounds_crop: bool = False

    def apply(self, photo: Tensor) -> Tensor:
        """As the server does. Both are uint8 [height, width, channels]."""
        sides, edge = photo.shape[:2], self.shortest_edge
        size = [edge * side // min(sides) for side in sides] if edge else list(self.size)
        batch = photo.permute(2, 0, 1)[None]
        [planes] = interpolate(batch, size, mode=self.interpolation, antialias=True)
        resized: Tensor = planes.permute(1, 2, 0)
        whole = round if self.rounds_crop else int
        top, left = (whole((side - kept) / 2) for side, kept in zip(size, self.crop, strict=True))
        return resized[top : top + self.crop[0], left : left + self.crop[1]]

    def keys(self) -> dict[str, Any]:
        size = {"height": self.size[0], "width": self.size[1]}
        return {
            **({"shortest_edge": self.shortest_edge} if self.shortest_edge else size),
            "interpolation": self.interpolation,
            **({"rounds_crop": True} if self.rounds_crop else {}),
        }


def picture(height: int, width: int, channels: int) -> Tensor:
    """Blots of random colours, which show a shift of one pixel."""
    shape = (1, channels, height // _GRAIN, width // _GRAIN)
    blots = torch.rand(shape, generator=torch.Generator().manual_seed(height))
    smooth: Tensor = interpolate(blots, (height, width), mode="bilinear")[0].permute(1, 2, 0)
    return (smooth * 255).round().byte().contiguous()


def find_recipe(process: Callable[[Tensor], Tensor], channels: int) -> Recipe | None:
    """`process` gives what the processor makes of a photo, in levels. None if none matches."""
    photos = [picture(*size, channels) for size in _SIZES]
    wanted = [process(photo) for photo in photos]
    if any(made.shape != wanted[0].shape for made in wanted):
        return None

    def error(recipe: Recipe) -> float:
        pairs = zip(photos, wanted, strict=True)
        return max(float((recipe.apply(photo) - made).abs().max()) for photo, made in pairs)

    def near(recipe: Recipe) -> float:
        return float((recipe.apply(photos[0]) - wanted[0]).abs().mean())

    sized = sorted(_sizes((wanted[0].shape[0], wanted[0].shape[1])), key=near)[:3]
    variants = [
        replace(recipe, interpolation=interpolation, rounds_crop=rounds)
        for recipe in sized
        for interpolation in ("bilinear", "bicubic")
        for rounds in (False, True)
    ]
    best = min(variants, key=error)
    return best if error(best) <= _MOST_DIFFERENCE else None


def _sizes(crop: tuple[int, int]) -> Iterator[Recipe]:
    yield Recipe(crop, size=crop)
    for edge in range(max(crop), 3 * max(crop) // 2 + 1):
        yield Recipe(crop, shortest_edge=edge)
        yield Recipe(crop, size=(edge, edge))
