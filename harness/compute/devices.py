"""Which devices to run on, found without torch so that a fully cached run never imports it."""

import ctypes
import os
import platform
import sys
from dataclasses import dataclass
from importlib.metadata import version

from ..base.errors import InputError

DTYPES = ("float32", "bfloat16", "float16")
LIBRARIES = ("torch", "transformers", "peft", "av")
CUDA_DRIVER = "libcuda.so.1"


@dataclass(frozen=True)
class Placement:
    """Where one replica runs."""

    devices: tuple[str, ...]
    """More than one when a model is spread over GPUs."""
    threads: int

    @property
    def kind(self) -> str:
        return self.devices[0].partition(":")[0]


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cuda_count() -> int:
    """The GPUs that torch will see. The driver applies CUDA_VISIBLE_DEVICES itself."""
    if version("torch").endswith("+cpu"):
        return 0
    try:
        driver = ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def gpu_id(device: str) -> str:
    """The UUID of a GPU, or of a MIG instance: the same in every process that sees it, under whatever number."""
    driver, handle, uuid = ctypes.CDLL(CUDA_DRIVER), ctypes.c_int(0), ctypes.create_string_buffer(16)
    index = int(device.removeprefix("cuda:"))
    if code := driver.cuDeviceGet(ctypes.byref(handle), index) or driver.cuDeviceGetUuid_v2(uuid, handle):
        raise InputError(f"{device} could not be identified: CUDA error {code}")
    return uuid.raw.hex()


def has_mps() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def place_replicas(devices: str | None, cores: int | None = None) -> list[Placement]:
    """One replica per entry of a list such as `cpu`, `0,1` or `0+1,2+3`; by default, one per device."""
    cores = cores or core_count()
    if devices:
        groups = [tuple(_device(name) for name in entry.split("+")) for entry in devices.split(",")]
    else:
        groups = [(f"cuda:{index}",) for index in range(cuda_count())] or [("mps" if has_mps() else "cpu",)]
    placements = [Placement(group, max(1, cores // len(groups))) for group in groups]
    if len({device.partition(":")[0] for group in groups for device in group}) > 1:
        raise InputError(f"devices {devices!r} are of different kinds, whose answers could differ; use one kind")
    return placements[:cores] if placements[0].kind == "cpu" else placements


def choose_dtype(dtype: str | None, kind: str) -> str:
    if dtype is None:
        return "float32" if kind == "cpu" else "bfloat16"
    if dtype not in DTYPES:
        raise InputError(f"unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}")
    return dtype


def _device(name: str) -> str:
    name = name.strip().lower()
    if name == "cpu" or (name == "mps" and has_mps()):
        return name
    index = "0" if name == "cuda" else name.removeprefix("cuda:")
    if index.isdecimal() and float(index) < cuda_count():
        return f"cuda:{float(index):.0f}"
    raise InputError(f"no device {name!r} here: {cuda_count()} CUDA devices are visible, numbered from 0")
