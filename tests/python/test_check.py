"""The check that ends every export must catch the ways in which a package goes wrong."""

import pytest
import torch

from lengthwise.exporter.annotation import Annotation, Input, Length, Output
from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.samples import check
from lengthwise.exporter.samples.rows import collate

ANNOTATION = Annotation(
    inputs=(
        Input("ids", "int64", ("b", "l_x"), range=(1, 99), pad=7),
        Input("mask", "int64", ("b", "l_x"), derive="mask"),
    ),
    outputs=(Output("mean", "float32", ("b", 1)),),
    lengths={"l_x": Length(max=64)},
)


def masked_mean(ids, mask):
    return (ids * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)


def verify(package):
    cases = check.reference_cases(lambda batch: [masked_mean(*batch)], ANNOTATION, "cpu")
    return check.verify(lambda batch: [package(*batch)], ANNOTATION, cases, tolerance=1e-4)


def test_collate_pads_each_input_with_its_own_value():
    rows = [
        (torch.tensor([[4]]), torch.tensor([[1]])),
        (torch.tensor([[5, 6]]), torch.tensor([[1, 1]])),
    ]
    ids, mask = collate(ANNOTATION, rows)
    assert ids.tolist() == [[4, 7], [5, 6]]
    assert mask.tolist() == [[1, 0], [1, 1]]


def test_error_within_the_tolerance_is_reported():
    error = verify(lambda ids, mask: masked_mean(ids, mask) * (1 + 5e-5))
    assert error == pytest.approx(5e-5, rel=0.01)


FAULTS = {
    "counts the padding": lambda ids, mask: ids.float().mean(1, keepdim=True),
    "swaps rows": lambda ids, mask: masked_mean(ids, mask).flip(0),
    "drops a row": lambda ids, mask: masked_mean(ids, mask)[:1],
    "wrong for one row": lambda ids, mask: masked_mean(ids, mask) + (ids.shape[0] == 1),
    "wrong at length 1": lambda ids, mask: masked_mean(ids, mask) + (ids.shape[1] == 1),
    "wrong at the most": lambda ids, mask: masked_mean(ids, mask) + (ids.shape[1] == 64),
    "NaN when padded": lambda ids, mask: masked_mean(ids, mask) + 0 / mask[:, -1:],
    "just too far off": lambda ids, mask: masked_mean(ids, mask) * (1 + 2e-4),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_package_is_refused(fault):
    with pytest.raises(ExportError, match="output 'mean' of a row with l_x="):
        verify(FAULTS[fault])
