import pytest

from manager.runner.gpus import Gpu, find_gpus, utilization
from tests.harness import shared

TWO = "index, uuid, name\n0, GPU-aa11, A100\nUnable to find GPU 1\n2, GPU-bb22, A10G\n"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def prints(text):
        (tmp_path / "answer").write_text(text)
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncat {tmp_path}/answer\nexit 15\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return prints


def test_real_output_is_read(nvidia_smi):
    nvidia_smi(shared("profiles", "nvidia_smi_query_h100.csv").read_text())
    assert find_gpus() == [Gpu("0", "NVIDIA H100 80GB HBM3")]
    assert utilization() == {"0": 1.0}


@pytest.mark.parametrize("text", ["", "NVIDIA-SMI has failed because it couldn't communicate.\n"])
def test_missing_driver_means_no_gpus(nvidia_smi, text):
    nvidia_smi(text)
    assert find_gpus() == []


@pytest.mark.parametrize(
    ("visible", "numbers"), [(None, ["0", "2"]), ("", []), ("2", ["2"]), ("GPU-aa", ["0"])]
)
def test_only_working_gpus_that_the_manager_may_use_count(
    nvidia_smi, monkeypatch, visible, numbers
):
    nvidia_smi(TWO)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.number for gpu in find_gpus()] == numbers
