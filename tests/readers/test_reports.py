import pytest

from lossbisect.errors import UsageError
from lossbisect.readers.environments import is_environment, read_environment

TORCH = """PyTorch version: 2.1.2+cu121
CUDA used to build PyTorch: 12.1
GCC version: (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0
Python version: 3.11.7 (main, Dec 15 2023, 18:12:31) [GCC 11.2.0] (64-bit runtime)
Nvidia driver version: 535.129.03
CPU max MHz: 3500.0000
L2 cache: 2.5 MiB

Versions of relevant libraries:
"""
PIP = "[pip3] numpy==1.26.4\n[pip3] torch==2.1.2+cu121\n"
CONDA = "[conda] numpy   1.26.4   pypi_0   pypi\n[conda] mkl   2023.1.0   h213fc3f_46344\n"
# Each is on Python 3.11, and holds torch 2.1.2 and these.
REPORTS = {
    "torch": (TORCH + PIP + CONDA, "numpy==1.26.4"),
    "torch under conda": (
        f"{TORCH}[pip3] Could not collect\n{CONDA}[conda] pytorch  2.0.0  py3.11_0  pytorch\n",
        "numpy==1.26.4",
    ),
    "transformers": (
        "### System Info\n- `transformers` version: 4.35.1\n- Python version: 3.11.7\n"
        "- Accelerate config: \tnot found\n- PyTorch version (GPU?): 2.1.2+cu121 (True)\n",
        "transformers==4.35.1",
    ),
    "diffusers": (
        "- 🤗 Diffusers version: 0.29.2\n- Python version: 3.11.7\n"
        "- PyTorch version (GPU?): 2.1.2 (True)\n- xFormers version: not installed\n",
        "diffusers==0.29.2",
    ),
    "trl": (
        "- Python version: 3.11.7\n- TRL version: 0.16.0\n- PyTorch version: 2.1.2\n"
        "- HF Hub version: 0.25.0\n- Liger-Kernel version: 0.3.0\n",
        "trl==0.16.0 huggingface-hub==0.25.0 liger-kernel==0.3.0",
    ),
    "accelerate": (
        "- `Accelerate` version: 1.2.0\n- Python version: 3.11.7\n- Numpy version: 1.26.4\n"
        "- PyTorch version: 2.1.2\n- System RAM: 31.37 GB\n- `Accelerate` default config:\n"
        "\t- num_processes: 2\n",
        "accelerate==1.2.0 numpy==1.26.4",
    ),
    "lightning's form": (
        "#- PyTorch Lightning Version (e.g., 2.5.0): 2.2\n#- PyTorch Version (e.g., 2.5): 2.1.2\n"
        "#- Lightning App Version (e.g., 0.5.2):\n#- Python version (e.g., 3.12): 3.11\n"
        "#- CUDA/cuDNN version: 11.8\n",
        "pytorch-lightning==2.2.*",
    ),
    "lightning's script": (
        "<details>\n* CUDA:\n\t- GPU:\n\t\t- A10G\n\t- version:  12.1\n* Lightning:\n"
        "\t- lightning:  2.2.0\n* Packages:\n\t- lightning:  2.2.0\n\t- pyTorch_debug:  False\n"
        "\t- pyTorch_version:  2.1.2+cu121\n* System:\n\t- python:  3.11.7\n"
        "\t- release:  6.1.0\n</details>\n",
        "lightning==2.2.0",
    ),
    "scikit-learn, with a pin typed under it": (
        "System:\n    python: 3.11.7 (main) [GCC 11.2.0]\n\nPython dependencies:\n"
        "      sklearn: 1.2.2\n       Cython: None\nthreadpoolctl: 3.2.0\n\n"
        "Built with OpenMP: True\n\nthreadpoolctl info:\n    version: 0.3.23\nnum_threads: 2\n"
        "torch==2.1.2\n",
        "scikit-learn==1.2.2 threadpoolctl==3.2.0",
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "env.txt"
        path.write_text(text, encoding="utf-8")
        assert is_environment(path)
        return read_environment(path)

    return read


@pytest.mark.parametrize("margin", ["", "> ", "    "])
@pytest.mark.parametrize("library", REPORTS)
def test_each_templates_block_gives_its_packages(read, library, margin):
    text, pins = REPORTS[library]
    found = read("".join(margin + line for line in text.splitlines(keepends=True)))
    assert (set(found.requirements), found.python) == ({"torch==2.1.2", *pins.split()}, "3.11")


def test_a_version_that_is_not_used_gets_a_note(read):
    notes = " ".join(read(f"{TORCH}{PIP}{CONDA}and peft 0.7.1 from source\n").notes)
    for unused in ("peft 0.7.1", "mkl 2023.1.0", "nvidia driver", "PyTorch: 12.1"):
        assert unused in notes
    assert not [word for word in ("numpy", "MHz", "MiB") if word in notes]


def test_a_version_above_a_pip_list_gets_a_note(read):
    found = read("- PEFT version: 0.7.1\nPackage Version\ntorch 2.1.2\n")
    assert "PEFT version: 0.7.1" in found.notes[0]


def test_the_imported_version_wins_over_pips(read):
    found = read(f"{TORCH}[pip3] torch==2.0.0\n")
    assert found.requirements == ("torch==2.1.2",)
    assert "torch 2.0.0" in " ".join(found.notes)


def test_pips_lines_alone_are_a_report(read):
    assert read(PIP).requirements == ("numpy==1.26.4", "torch==2.1.2")


def test_two_reports_in_one_file_are_refused(read):
    with pytest.raises(UsageError, match=r"line 10: .* contradicts"):
        read(TORCH + TORCH.replace("2.1.2", "2.2.0"))
