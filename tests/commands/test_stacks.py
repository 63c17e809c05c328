"""What is held while the package varies."""

import io
import tarfile

from repos import project_files
from toys import scaled

USES_HELPER = "import helper\ndef loss(step):\n    return {} * helper.SCALE / (step + 0.3)\n"


def packages(done, label):
    (file,) = [f for f in done.out.glob(f"runs/{label}-????/*") if "toy==" in f.read_text()]
    return file.read_text()


def test_dependencies_are_held_at_the_date_of_the_newer_end(index, bisect_toy):
    for version, day in [("1.0", "2020-01-01"), ("2.0", "2022-01-01"), ("3.0", "2025-01-01")]:
        index.release("helper", version, f"SCALE = {version}", day=day)
    index.release("toy", "1.0", USES_HELPER.format(1), ["helper"], day="2021-01-01")
    index.release("toy", "1.1", USES_HELPER.format(1), ["helper"], day="2023-01-01")
    done = bisect_toy("1.0", "1.1")
    assert done.code == 3
    assert "helper==2.0" in packages(done, "1.0")
    assert "helper==1.0" in packages(bisect_toy("1.0", "1.1", "--with", "helper==1.0"), "1.1")


def test_a_pep_723_header_gives_the_requirements_and_with_overrides_it(index, project, bisect_toy):
    index.history([1.0, 2.0])
    for version in ("1.0", "2.0", "3.0"):
        index.release("helper", version, "")
    header = '# /// script\n# dependencies = ["helper==1.0", "toy==1.0"]\n# ///\nimport helper\n'
    (project / "train.py").write_text(header + (project / "train.py").read_text())
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert (done.code, "helper==1.0" in packages(done, "1.1")) == (0, True)
    done = bisect_toy("1.0", "1.1", "--no-explain", "--with", "helper==2.0+cu121")
    assert "helper==2.0" in packages(done, "1.1")


def test_what_a_release_forces_is_listed_and_not_blamed(index, bisect_toy):
    index.release("helper", "1.0", "SCALE = 1")
    index.release("helper", "2.0", "SCALE = 1")
    index.release("toy", "1.0", USES_HELPER.format(1), ["helper<2"])
    index.release("toy", "1.1", USES_HELPER.format(2), ["helper>=2"])
    answer = bisect_toy("1.0", "1.1", "--no-explain").answer
    assert (answer["packages"], answer["moved_with"]) == (["toy"], ["helper"])


def test_a_dependency_that_a_release_only_allowed_gets_the_blame(index, bisect_toy):
    index.release("helper", "1.0", "SCALE = 1")
    index.release("helper", "2.0", "SCALE = 2")
    index.release("toy", "1.0", USES_HELPER.format(1), ["helper<2"])
    index.release("toy", "1.1", USES_HELPER.format(1), ["helper"])
    done = bisect_toy("1.0", "1.1")
    assert done.answer["packages"] == ["helper"]
    assert "First bad release: toy" not in done.stdout


def test_releases_that_hide_the_boundary_get_the_stack_of_their_own_day(index, bisect_toy):
    index.release("helper", "1.0", "SCALE = OLD = 1", day="2019-01-01")
    index.release("helper", "2.0", "SCALE = 1", day="2024-01-01")
    for minor, scale in enumerate(["1", "helper.OLD", "2 * helper.OLD", "2", "2"]):
        source = USES_HELPER.format(scale)
        index.release("toy", f"1.{minor}", source, ["helper"], day=f"{2020 + minor}-06-01")
    done = bisect_toy("1.0", "1.4", "--no-explain")
    assert (done.code, done.boundaries) == (0, [("1.1", "1.2")])
    assert [entry["group"] for entry in done.result["timeline"]] == list("AABBB")


def test_an_index_without_upload_times_still_works(index, bisect_toy):
    index.release("helper", "1.0", "SCALE = 1")
    index.release("toy", "1.0", USES_HELPER.format(1), ["helper"])
    index.release("toy", "1.1", USES_HELPER.format(2), ["helper"])
    index.gives_upload_times = False
    assert bisect_toy("1.0", "1.1", "--no-explain").code == 0


def test_a_folder_of_wheels_serves_as_the_index(index, bisect_toy, monkeypatch):
    index.history([1.0, 1.0, 2.0])
    index.projects.clear()
    monkeypatch.setenv("UV_FIND_LINKS", str(index.folder))
    assert bisect_toy("1.0", "1.2", "--no-explain").boundaries == [("1.1", "1.2")]


def test_a_pure_release_that_has_only_an_sdist_is_built(index, bisect_toy):
    index.history([1.0])
    index.release("toy", "1.2", scaled(2.0))
    sdist = index.folder / "toy-1.1.tar.gz"
    files = project_files("toy", "1.1") | {"src/toy/__init__.py": scaled(2.0)}
    with tarfile.open(sdist, "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"toy-1.1/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    index.add_file("toy", sdist)
    assert bisect_toy("1.0", "1.2", "--no-explain").boundaries == [("1.0", "1.1")]


def test_a_wheel_added_long_after_its_release_is_still_found(index, bisect_toy):
    index.release("toy", "1.0", scaled(1.0), day="2020-01-01")
    index.release("toy", "1.1", scaled(1.0), day="2025-01-01")
    index.release("toy", "2.0", scaled(2.0), day="2021-01-01")
    assert bisect_toy("1.0", "2.0", "--no-explain").boundaries == [("1.1", "2.0")]
