"""What the user is told when Ray refuses. Ray is imported, but never started."""

import pytest

from lossbisect.errors import SetupError, UsageError
from lossbisect.runs.cluster import session, uploads

ray = pytest.importorskip("ray")


def test_a_cluster_of_another_version_is_refused_with_both_versions(monkeypatch):
    from ray._private.utils import check_version_info

    cluster = {"ray_version": "2.9.3", "python_version": "3.9.18"}
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray, "init", lambda **_: check_version_info(cluster, "this node"))
    with pytest.raises(SetupError) as failure, session.joined("auto"):
        pass
    assert all(one in failure.value.message for one in (*cluster.values(), ray.__version__))


def test_a_client_address_is_refused_in_the_variable_too(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    monkeypatch.setattr(ray, "init", lambda **_: None)
    with pytest.raises(UsageError, match="ray://"), session.joined("auto"):
        pass


def test_an_instance_for_the_cpu_does_not_need_a_working_gpu_driver(monkeypatch):
    def broken():
        raise SetupError("nvidia-smi fails")

    options = {}
    monkeypatch.setattr(session, "visible_gpus", broken)
    monkeypatch.setattr(ray, "init", options.update)
    with session.started(gpus=False):
        assert options["num_gpus"] == 0


def test_a_full_object_store_is_trouble_and_not_our_bug(monkeypatch):
    from lossbisect.runs.cluster import executor

    def full(_):
        raise ray.exceptions.OutOfDiskError

    monkeypatch.setattr(ray, "put", full)
    with pytest.raises(SetupError, match="OutOfDiskError"):
        executor._ship(uploads.Upload((), {}))
