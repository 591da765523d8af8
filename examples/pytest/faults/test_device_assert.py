"""Under plain pytest, the second case takes the three after it down too."""

import pytest
import torch


def test_before_the_fault() -> None:
    assert torch.ones(4, device="cuda").sum().item() == 4


def test_index_out_of_bounds() -> None:
    values = torch.ones(4, device="cuda")
    assert values[torch.tensor([4], device="cuda")].item() == 1


@pytest.mark.parametrize("size", [1, 2, 3])
def test_after_the_fault(size: int) -> None:
    assert torch.ones(size, device="cuda").sum().item() == size
