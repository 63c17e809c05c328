"""Real clients of the hub, of trackers and of storage, against a stand-in on loopback."""

import pytest

from servers import stand_in
from toys import write_wheel

pytestmark = pytest.mark.real

HUB = """
import huggingface_hub as hub
os.mkdir("model")
open("model/weights.bin", "wb").write(os.urandom(1000))
for name in ("old", "new"):
    assert hub.create_repo(name, exist_ok=True).repo_id == f"me/{name}"
    hub.upload_folder(folder_path="model", repo_id=f"me/{name}")
    hub.delete_file("weights.bin", f"me/{name}")
hub.move_repo("me/old", "me/other")
hub.delete_repo("me/old")
"""
MLFLOW = """
import mlflow
mlflow.set_tracking_uri(URL)
mlflow.set_experiment("new")
with mlflow.start_run():
    mlflow.log_metric("loss", 1.0)
    mlflow.log_text("text", "notes.txt")
"""
WANDB = """
import wandb
wandb.init(project="new", mode="online").log({"loss": 1.0})
"""
STORAGE = """
import aiohttp, asyncio, boto3, io
keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
storage = boto3.client("s3", endpoint_url=URL, region_name="us-east-1", **keys)
storage.upload_fileobj(io.BytesIO(bytes(9_000_000)), "bucket", "weights")
async def save():
    async with aiohttp.ClientSession() as session, session.put(URL, data=b"1") as response:
        assert response.ok
asyncio.run(save())
"""
ON_THE_HUB = ["commits to me/old", "creating me/new", "moving me/old", "deleting me/old"]


@pytest.mark.parametrize(
    ("clients", "code", "named"),
    [
        (["huggingface_hub"], HUB, ON_THE_HUB),
        pytest.param(["mlflow-skinny"], MLFLOW, ["MLflow's records"], marks=pytest.mark.slow),
        pytest.param(["huggingface_hub==0.14.1"], HUB, ON_THE_HUB, marks=pytest.mark.slow),
        pytest.param(["huggingface_hub==0.36.0"], HUB, ON_THE_HUB, marks=pytest.mark.slow),
        pytest.param(["wandb"], WANDB, ["a run for wandb"], marks=pytest.mark.slow),
        pytest.param(["boto3", "aiohttp"], STORAGE, ["requests to"], marks=pytest.mark.slow),
    ],
    ids=["hub", "mlflow", "hub-0.14", "hub-0.36", "wandb", "storage"],
)
def test_the_script_carries_on_and_the_server_gets_no_write(
    cli, project, tmp_path, monkeypatch, clients, code, named
):
    (tmp_path / "wheels").mkdir()
    for version in ("1.0", "1.1"):
        write_wheel(tmp_path / "wheels", "planted", version, f"LOSS = {version}")
    pages = {"/api/whoami-v2": {"name": "me"}}
    repository = {"id": "me/old", "sha": "a" * 40}
    pages |= dict.fromkeys(("/api/models/me/old", "/api/models/me/old/revision/main"), repository)
    with stand_in(pages) as server:
        variables = {
            "UV_FIND_LINKS": tmp_path / "wheels",
            "LOSSBISECT_CACHE_DIR": tmp_path / "cache",
            "HF_HOME": tmp_path / "hf",
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("HF_ENDPOINT", "WANDB_BASE_URL"), server.url),
            **dict.fromkeys(("HF_TOKEN", "WANDB_API_KEY"), "a" * 40),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
        script = f"import os, planted\nURL = {server.url!r}\nprint('loss:', planted.LOSS)\n{code}"
        (project / "train.py").write_text(script)
        more = [f"--with={client}" for client in clients]
        done = cli("compare", "1.0", "1.1", "--package=planted", "--probe=train.py", *more)
    assert (done.result["status"], server.writes) == ("diverged", [])
    assert all(name in " ".join(done.result["notes"]) for name in named)
