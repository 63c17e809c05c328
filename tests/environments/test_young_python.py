"""Old releases on a Python that came after them."""

from datetime import datetime

from lossbisect.environments import pythons
from lossbisect.environments.pythons import Python, python_of_the_day
from toys import write_wheel


def test_only_what_is_compiled_waits_for_a_wheel(index, chooser):
    index.release("toy", "1", "", day="2023-01-01")
    for version, day in [("1", "2023-01-01"), ("2", "2023-05-01"), ("3", "2024-12-01")]:
        index.release("helper", version, "", day=day)
    old = write_wheel(index.folder, "kernels", "1", "")
    index.add_file("kernels", old.rename(str(old).replace("py3-none", "cp38-cp38")), "2023-01-01")
    index.release("kernels", "2", "", day="2023-11-01")
    index.release("kernels", "3", "", day="2024-12-01")
    choosing = chooser("helper", "kernels")
    stack = choosing.for_release("toy", choosing.index.release("toy", "1"))
    assert stack.describe().endswith("helper 1, kernels 2")


def test_the_python_of_a_releases_day_is_fetched_only_if_it_is_missing(monkeypatch):
    monkeypatch.setattr(pythons, "installed_pythons", lambda: (Python("python", "3.13.0"),))
    monkeypatch.setattr(pythons, "find_python", lambda request: request)
    assert list(python_of_the_day(datetime(2023, 11, 14), "")) == ["3.11"]
    assert list(python_of_the_day(datetime(2023, 11, 14), ">=3.12")) == []
    assert list(python_of_the_day(datetime(2025, 11, 14), "")) == []
