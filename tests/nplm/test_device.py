"""The GPU code path on a fake device, whose tensors reject operations with host arrays, as CUDA tensors do."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from tymbal.core.device import Device
from tymbal.nplm import Settings, cells, compare


class FakeDeviceTensor(torch.Tensor):
    def __array__(self, *_, **__):
        raise TypeError("a tensor on the device is read on the host")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        # Indices may come from the host.
        operands = args[2:] if function.__name__ in ("__getitem__", "__setitem__") else args
        assert not any(type(leaf) in (np.ndarray, torch.Tensor) for leaf in tree_leaves((operands, kwargs)))
        return super().__torch_function__(function, types, args, kwargs)


class FakeDeviceTorch:
    def __getattr__(self, name):
        return getattr(torch, name)

    def asarray(self, array, dtype, device="cuda"):
        host_array = array.as_subclass(torch.Tensor) if isinstance(array, FakeDeviceTensor) else array
        return torch.asarray(host_array, dtype=dtype, copy=True).as_subclass(
            torch.Tensor if device == "cpu" else FakeDeviceTensor
        )

    def empty(self, shape, dtype, device):
        return self.asarray(torch.full(shape, np.nan), dtype, device)

    def zeros(self, shape, dtype, device):
        return self.asarray(torch.zeros(shape), dtype, device)


@pytest.fixture(autouse=True)
def _install_fake_gpu(monkeypatch):
    original_init = Device.__init__

    def init_fake_device(device, name="cpu"):
        original_init(device, name)
        device.xp = FakeDeviceTorch() if device.is_gpu else device.xp

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(Device, "__init__", init_fake_device)


@pytest.mark.parametrize("is_validated", [True, False])
@pytest.mark.parametrize(
    ("run_sizes", "data_size", "pool"),
    [([200], 50, None), ([9000], 100, None), ([9000], 9000, None), ([4000, 5000], 4000, None), ([9000], 50, 1000)],
)
def test_compare_never_mixes_device_and_host_arrays(rng, monkeypatch, is_validated, run_sizes, data_size, pool):
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 2**28 * is_validated)
    tables = [rng.normal(size=(size, 2)) for size in run_sizes], rng.normal(0.3, size=(data_size, 2))
    pool = pool and rng.normal(size=(pool, 2))
    cpu_result, gpu_result = (
        compare(*tables, toys=3, pool=pool, settings=Settings((1.0,), 80, device=device)) for device in ("cpu", "cuda")
    )
    assert gpu_result.t == pytest.approx(cpu_result.t, rel=1e-3)
    assert gpu_result.null == pytest.approx(cpu_result.null, rel=1e-3)
