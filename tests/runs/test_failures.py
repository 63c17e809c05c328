import pytest

from lossbisect.errors import SetupError
from lossbisect.runs.failures import diagnose

WRAPPED = """Traceback (most recent call last):
  File "a.py", line 1
AttributeError: module 'torch.utils._pytree' has no attribute 'register_pytree_node'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
RuntimeError: Failed to import transformers.models.llama because of the following error
"""
BACKEND = "ImportError: \nAutoModel requires PyTorch.\nYou may need to restart your runtime.\n"
START = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n'
OFFLINE = f"{START}httpx.ConnectError: name resolution failed\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
TWO_RANKS = """[rank1]: Traceback (most recent call last):
[rank0]: Traceback (most recent call last):
[rank1]:   File "a.py", line 1, in <module>
[rank1]: ValueError: bad shape
[rank0]: RuntimeError: Connection reset by peer
"""
LAUNCHED = "[rank1]: ValueError: bad shape\ntorch.distributed.errors.ChildFailedError: \n====\n"


@pytest.mark.parametrize(
    ("code", "log", "kind", "cause"),
    [
        (1, WRAPPED, "lasting", "register_pytree_node"),
        (1, BACKEND, "lasting", "ImportError: AutoModel requires PyTorch."),
        (1, LAUNCHED, "crash", "ValueError: bad shape"),
        (1, "FileNotFoundError: data.csv\n", "crash", "data.csv"),
        (1, "ModuleNotFoundError: No module named 'mine'\n", "crash", "mine"),
        (1, "torch.OutOfMemoryError: CUDA out of memory.\n", "passing", "out of memory"),
        (1, "requests.exceptions.ConnectionError: x\nTypeError: y\n", "lasting", "TypeError"),
        (1, f"{OFFLINE}Using the cache.\n{START}KeyError: 'a'\n", "crash", "KeyError"),
        (3, f"{OFFLINE}Using the cache.\nThe loss is too high\n", "crash", "too high"),
        (1, "httpx.ReadTimeout: retrying\nThe loss is too high\n", "crash", "too high"),
        (1, f"{OFFLINE}{DURING}{START}OSError: no model\n", "passing", "no model"),
        (1, f"{OFFLINE}{DURING}{START}TypeError: no cache\n", "lasting", "no cache"),
        (1, TWO_RANKS, "crash", "ValueError: bad shape"),
        (-9, "", "passing", "memory"),
        (-11, "", "crash", "signal 11"),
        (125, "cannot run: no CUDA\n", "skipped", "no CUDA"),
    ],
)
def test_names_the_real_cause_and_whether_it_would_happen_again(code, log, kind, cause):
    failure = diagnose(code, log, built_in=False)
    assert (failure.kind, cause in failure.cause) == (kind, True)


@pytest.mark.parametrize(
    "line",
    [
        "huggingface_hub.errors.HfHubHTTPError: 429 Too Many Requests for url: x.",
        "huggingface_hub.errors.HfHubHTTPError: Server error '503 Service Unavailable' for url",
        "huggingface_hub.utils._errors.HfHubHTTPError: 504 Server Error: Gateway Time-out for url",
        "huggingface_hub.utils._errors.LocalEntryNotFoundError: Connection error, and we cannot",
        "requests.exceptions.ChunkedEncodingError: ('Connection broken: IncompleteRead(10 bytes",
        "httpx.RemoteProtocolError: Server disconnected without sending a response.",
        "httpx2.RemoteProtocolError: peer closed connection without sending complete message body",
        "httpx.ReadTimeout",
        "TimeoutError",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed. ",
    ],
)
def test_a_busy_hub_or_gpu_passes(line):
    assert diagnose(1, f"{line}\n", built_in=False).kind == "passing"


@pytest.mark.parametrize(
    "line",
    [
        "TypeError: __init__() got an unexpected keyword argument 'ddp_timeout'",
        "huggingface_hub.errors.GatedRepoError: 401 Client Error.",
    ],
)
def test_a_refusal_or_an_argument_named_timeout_does_not_pass(line):
    assert diagnose(1, f"{line}\n", built_in=False).kind != "passing"


def test_a_full_disk_is_no_fact_about_the_candidate():
    with pytest.raises(SetupError, match="disk filled up") as raised:
        diagnose(1, "OSError: [Errno 28] No space left on device", built_in=False)
    assert raised.value.hint.startswith("Set TMPDIR")


@pytest.mark.parametrize(
    ("code", "log", "advice", "missing"),
    [
        (1, "ModuleNotFoundError: No module named 'PIL'", "--with pillow", "pillow"),
        (1, "ModuleNotFoundError: No module named 'cv2'", "--with opencv-python-headless", None),
        (1, "ModuleNotFoundError: No module named 'transformers.gone'", "", None),
        (1, "EOFError: EOF when reading a line", "Replace `input()`", None),
        (1, f"{START}ImportError: It requires more.\nRun `pip install timm`.", "", "timm"),
        (127, "/bin/sh: 1: pytest: not found", "--with pytest", "pytest"),
        (1, "FileNotFoundError: [Errno 2] No such file: 'a.csv'", "relative paths", None),
        (1, "OSError: You are trying to access a gated repo.", "HF_TOKEN", None),
        (2, "usage: t.py --lr LR\nt.py: error: --lr is required", "after `--`", None),
        (
            1,
            "ValueError: We now require users to upgrade torch to at least v2.6",
            "--with torch==2.6.0 ",
            None,
        ),
        (
            1,
            "Disabling PyTorch because PyTorch >= 2.4 is required\nNameError: nn",
            "--with torch==2.4.0 ",
            None,
        ),
        (1, "ImportError: It requires torch>=2.1.1.", "--with torch==2.1.1 ", None),
        (1, "Skipping a kernel that needs torch 2.5\nFileNotFoundError: a", "relative paths", None),
        (1, "AttributeError: module 'torch' has no attribute 'uint64'", "too old", None),
    ],
)
def test_each_way_of_failing_gets_its_own_advice(code, log, advice, missing):
    failure = diagnose(code, log, built_in=False)
    assert (advice in failure.hint, bool(failure.hint), failure.missing) == (
        True,
        bool(advice),
        missing,
    )
