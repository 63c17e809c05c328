"""Which of the files in and around the hub's cache a stored run depends on."""

import pytest

from lossbisect.runs.inputs import have_the_same_files, hub_models, sign_files, signature

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))

    def file(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return file


def hold(signatures):
    return all(signature(path) == was for path, was in signatures.items())


def test_a_users_file_counts_even_in_a_folder_named_huggingface(write):
    own = [write("huggingface/data.txt"), write("hf/my-model/notes.txt")]
    clients = [write("hf/token"), write("hf/hub/version.txt"), write("x/models--a--b/blobs/1")]
    assert set(sign_files([*own, *clients], "/project/")) == set(own)


def test_a_run_is_stale_if_its_branch_moved_before_it_ended(write):
    config = write(f"hf/hub/models--a--b/snapshots/{OLD}/config.json")
    assert hold(sign_files([config, write("hf/hub/models--a--b/refs/main", OLD)], "/project/"))
    assert not hold(sign_files([config, write("hf/hub/models--a--b/refs/main", NEW)], "/project/"))


@pytest.mark.parametrize(
    ("files", "same"),
    [
        ({"config.json": "a", "onnx/model": "b"}, True),
        ({"config.json": "a", "onnx/model": "c"}, False),
        ({"config.json": "a"}, False),
        ({"config.json": "a", "onnx/model": "b", "generation_config.json": ""}, False),
        ({}, False),
    ],
)
def test_two_commits_of_a_model_are_alike_only_if_all_their_files_are(write, files, same):
    for commit, held in ((OLD, {"config.json": "a", "onnx/model": "b"}), (NEW, files)):
        for name, text in held.items():
            write(f"hub/models--a--b/snapshots/{commit}/{name}", text)
    read = [write("hub/models--a--b/refs/main", NEW)]
    assert have_the_same_files("a/b", (OLD, NEW), read) == same
    assert not have_the_same_files("a/c", (OLD, NEW), read)


def test_a_data_set_is_held_to_its_revision_like_a_model(write):
    read = [write(f"hf/hub/datasets--a--b/snapshots/{OLD}/train.parquet")]
    signatures = sign_files(read, "/project/")
    assert (hub_models(read), hold(signatures)) == ({"datasets/a/b": OLD}, True)
    write(f"hf/hub/datasets--a--b/snapshots/{NEW}/train.parquet")
    assert not hold(signatures)


def test_each_branch_of_a_model_is_known_even_if_only_compiled_code_read_it(write):
    refs = [write("models--a--b/refs/main", OLD), write("models--a--b/refs/step1", NEW)]
    assert hub_models(refs) == {"a/b": OLD, "a/b (step1)": NEW}
