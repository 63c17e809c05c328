"""What needs no running cluster."""

import socket
import sys

import pytest

from lossbisect.errors import SetupError, UsageError
from lossbisect.runs import inputs
from lossbisect.runs.cluster import frames, session, signatures, uploads
from lossbisect.runs.cluster.nodes import Node, Offer, Pool, choose
from lossbisect.runs.machine import Gpu, Machine
from lossbisect.runs.probe import Probe


@pytest.fixture(autouse=True)
def no_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def offer(name, cpus=8, gpus=0, model=None, processor="Xeon", **variables):
    real = tuple(Gpu(f"GPU-{n}", model, "550", "9.0") for n in range(gpus if model else 0))
    return Offer(name, name, cpus, gpus, Machine(processor, "avx", cpus, real), variables)


def test_only_the_largest_kind_is_used_with_one_thread_count():
    offers = [offer("a", 8), offer("b", 16), offer("c", 20, processor="EPYC")]
    machine, nodes = choose([*offers, offer("d", MKL_CBWR="AVX2")], "auto", None, 1)
    assert (machine.processor, machine.threads) == ("Xeon", 8)
    assert [(node.id, node.slots, node.cpus) for node in nodes] == [("a", 1, 8), ("b", 2, 8)]


def test_real_gpus_of_one_model_are_shared_out_by_the_run():
    offers = [offer("cpu", 64), offer("a", 8, 2, "A100"), offer("h", 8, 4, "H100")]
    machine, nodes = choose(offers, "auto", None, 2)
    assert (machine.gpus[0].name, machine.gpus_per_run) == ("H100", 2)
    assert nodes == [Node("h", "h", slots=2, cpus=4, gpus=2)]
    with pytest.raises(SetupError, match="needs 8 GPU"):
        choose(offers, "auto", None, 8)


def test_logical_gpus_are_asked_for_but_are_no_device():
    machine, nodes = choose([offer("a", gpus=2)], "auto", None, 1)
    assert (machine.device, nodes[0].gpus, nodes[0].slots) == ("cpu", 1, 2)
    assert choose([offer("a", gpus=2)], "cpu", None, 1)[1][0].gpus == 0


def test_a_run_goes_to_another_node_until_none_is_left():
    one, other = (Node(name, name, 1, 1, 0) for name in "ab")
    pool = Pool([one, other], 2)
    with pool.take(avoid=[one]) as node:
        assert node == other
    pool.retire(other)
    with pool.take(avoid=[one]) as node:
        assert node == one
    pool.retire(one)
    with pytest.raises(SetupError, match="is left"), pool.take():
        pass


def test_large_files_cross_in_chunks_and_links_stay_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "CHUNK", 100)
    (tmp_path / "a" / "empty").mkdir(parents=True)
    (tmp_path / "a" / "gradients").write_bytes(bytes(range(256)))
    (tmp_path / "a" / "link").symlink_to(tmp_path / "a" / "gradients")
    sent = [*frames.of_folder(tmp_path / "a"), frames.frame(run=1)]
    assert max(map(len, sent)) < 200
    assert frames.unpack(sent, tmp_path / "b") == {"run": 1}
    assert sorted(path.name for path in (tmp_path / "b").iterdir()) == ["empty", "gradients"]
    assert (tmp_path / "b" / "gradients").read_bytes() == bytes(range(256))


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{}/out"])
def test_no_file_is_unpacked_outside_its_folder(tmp_path, name):
    with pytest.raises(SetupError, match="outside"):
        frames.unpack([frames.frame(b"x", file=name.format(tmp_path))], tmp_path / "run")
    assert not (tmp_path / "out").exists()


def shipped(probe, hidden=()):
    paths = uploads.pack_probe(uploads.wanted(probe), hidden).signatures
    return {path.rpartition("/")[2] for path in paths}


def test_the_working_folder_travels_without_tooling_or_results(project):
    for name in (".git/HEAD", "env/pyvenv.cfg", "out/result.json", "data/rows.csv"):
        (project / name).parent.mkdir()
        (project / name).touch()
    (project / "data" / "circle").symlink_to(project)
    names = shipped(Probe.named("train.py"), [project / "out"])
    assert names == {"project", "train.py", "data", "rows.csv"}
    built_in = Probe.named("logits", arguments=["--model=data", "--steps", "5"])
    assert shipped(built_in, [project]) == {"data", "rows.csv"}


def test_a_script_elsewhere_brings_its_modules(project, tmp_path):
    for name in ("probe.py", "helper.py", "notes.txt"):
        (tmp_path / name).touch()
    assert shipped(Probe.named("../probe.py")) == {"project", "train.py", "probe.py", "helper.py"}


def test_too_large_a_folder_is_refused_by_name(project):
    with (project / "weights.bin").open("wb") as file:
        file.truncate(uploads.MAX_BYTES + 1)
    with pytest.raises(UsageError, match=r"weights\.bin"):
        shipped(Probe.named("train.py"))


def test_what_only_a_node_has_never_passes_for_current(monkeypatch):
    monkeypatch.delenv("DATA", raising=False)
    monkeypatch.setenv("RATE", "1")
    node = inputs.sign_variables(["DATA", "RATE", "HOME"], {"DATA": "/data", "HOME": "/elsewhere"})
    assert signatures.unsent(node, ()) == {"RATE": "1"}
    restated = signatures.restate_variables(node, ())
    assert restated["DATA"] == node["DATA"] and restated["HOME"] != node["HOME"]
    read = {"/a": "theirs", "/data/b": "theirs"}
    assert signatures.restate_inputs(read, {"/a": "ours"}) == {"/a": "ours", "/data/b": "theirs"}


def test_an_address_must_be_one_and_must_answer():
    with pytest.raises(UsageError, match="HOST:PORT"), session.joined("127.0.0.1"):
        pass
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(SetupError, match="No Ray cluster answers"), session.joined(address):
            pass


def test_without_ray_the_extra_is_named(index, bisect_toy, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    done = bisect_toy("1.0", "1.1", "--executor", "ray")
    assert (done.code, "`ray` extra" in done.stderr) == (2, True)
