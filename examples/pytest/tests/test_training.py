import pytest
import torch


def test_only_one_gpu_is_visible() -> None:
    assert torch.cuda.device_count() == 1


def test_gradient_of_a_square() -> None:
    values = torch.arange(8.0, device="cuda", requires_grad=True)
    (values * values).sum().backward()
    torch.testing.assert_close(values.grad, 2 * values.detach())


def test_copy_between_gpus() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert torch.ones(4, device="cuda:0").to("cuda:1").sum().item() == 4
