"""A copy of an installed package with some files replaced."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from lossbisect.environments.build import copy_with_patch
from toys import write_wheel


@pytest.fixture
def site(tmp_path):
    files = dict.fromkeys(("toy/__init__.py", "toy/lib/notes.txt", "toy_data/__init__.py"), "old")
    files |= dict.fromkeys(("toy.libs/libmath.so", "libtoy.so.1"), "old")
    for name, source in (("toy", files), ("other", "")):
        with zipfile.ZipFile(write_wheel(tmp_path, name, "1.0", source)) as wheel:
            wheel.extractall(tmp_path / "site")
    return tmp_path / "site"


def test_all_that_the_distribution_installed_is_beside_the_copy(site, tmp_path):
    copy = tmp_path / "copy"
    copy_with_patch(site, [("toy/__init__.py", "new")], copy)
    beside = ["libtoy.so.1", "toy.libs/libmath.so", "toy_data/__init__.py"]
    assert [(copy / "toy/.." / name).read_text() for name in beside] == ["old"] * 3
    assert {path.name for path in copy.iterdir()} == {"toy", "toy.libs", "toy_data", "libtoy.so.1"}


def test_neither_the_patch_nor_removing_the_copy_alters_the_original(site, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}

    before, paths = contents(), ("toy/__init__.py", "toy/lib/added.py", "added/__init__.py")
    copy_with_patch(site, [(path, "new") for path in paths], tmp_path / "copy")
    assert [(tmp_path / "copy" / path).read_text() for path in paths] == ["new"] * 3
    shutil.rmtree(tmp_path / "copy")
    assert contents() == before


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("library", "relative"), [("toy", "../toy.libs"), ("toy/lib", "../../other")]
)
def test_compiled_code_finds_its_libraries_through_origin(site, tmp_path, library, relative):
    def compile(code, output, *options):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", output, *options]
        subprocess.run(command, input=code, text=True, check=True, cwd=site / library)

    compile("int seven(void) { return 7; }", f"{relative}/libseven.so")
    linking = (f"-L{relative}", "-lseven", f"-Wl,-rpath,$ORIGIN/{relative}")
    compile("int seven(void); int fast(void) { return seven(); }", "fast.so", *linking)
    copy_with_patch(site, [("toy/__init__.py", "")], tmp_path / "copy")
    code = f"import ctypes; print(ctypes.CDLL('{tmp_path}/copy/{library}/fast.so').fast())"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"7\n"
