import pytest
import torch


def compare_with_cpu(size: int, dtype: torch.dtype, tolerance: float) -> None:
    torch.manual_seed(0)
    matrix = torch.randn(size, size, dtype=torch.float64)
    on_gpu = matrix.to("cuda", dtype)
    product = (on_gpu @ on_gpu).to("cpu", torch.float64)
    torch.testing.assert_close(product, matrix @ matrix, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("size", [1, 33, 256])
def test_single_precision(size: int) -> None:
    compare_with_cpu(size, torch.float32, 1e-3)


@pytest.mark.xfail(reason="half precision has three digits", strict=True)
def test_half_precision_is_as_exact() -> None:
    compare_with_cpu(256, torch.float16, 1e-6)
