"""Small git repositories of a toy package, whose wheels build without the network.

toy = ToyRepo(tmp_path / "toy", "toy", "src")  # Has one commit, toy.first: version 0.1.0.
toy.commit({toy.module("loss.py"): "SCALE = 2"}, "Scale the loss (#12)")
toy.release("0.2.0")
"""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from posixpath import join

from lossbisect.errors import Untestable

BACKEND = r"""
import json
import zipfile
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    project = json.loads(Path("toy.json").read_text())
    top, source = project["name"].translate({ord("-"): "_"}), Path(project["source"])
    stem = f"{top}-{project['version']}"
    fields = [("Metadata-Version", "2.1"), ("Name", project["name"])]
    fields += [("Version", project["version"]), ("Requires-Python", ">=3.9")]
    fields += [("Requires-Dist", one) for one in project["requires"]]
    files = {
        path.relative_to(source).as_posix(): path.read_bytes()
        for path in sorted((source / top).rglob("*.py"))
    }
    info = stem + ".dist-info/"
    files[info + "METADATA"] = "".join(f"{key}: {value}\n" for key, value in fields)
    files[info + "WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[info + "entry_points.txt"] = f"[console_scripts]\n{top} = {top}.cli:main\n"
    files[info + "RECORD"] = "".join(f"{name},,\n" for name in [*files, info + "RECORD"])
    name = stem + "-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return name
"""
# The project's folder, and the package's parent within it. A namespace has no __init__.py.
LAYOUTS = {
    "src": ("", "src"),
    "flat": ("", ""),
    "namespace": ("", ""),
    "monorepo": ("libs/a", "src"),
}


def project_files(package, version, source="src", requires=()):
    """The build files of a toy project, by their paths within it."""
    settings = {"name": package, "version": version, "source": source, "requires": list(requires)}
    return {
        "pyproject.toml": (
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
            f'[project]\nname = "{package}"\nversion = "{version}"\n'
        ),
        "backend.py": BACKEND,
        "toy.json": json.dumps(settings),
    }


def write_sdist(folder, package, version, files):
    """An sdist of a toy project. `files` are added to its build files, or replace them."""
    stem = f"{package.replace('-', '_')}-{version}"
    with tarfile.open(folder / f"{stem}.tar.gz", "w:gz") as archive:
        for name, text in {**project_files(package, version), **files}.items():
            entry = tarfile.TarInfo(f"{stem}/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return folder / f"{stem}.tar.gz"


def build_wheel(source, out):
    """What `uv build --wheel` does for a toy project, without its start-up cost."""
    code = "import backend, sys; print(backend.build_wheel(sys.argv[1]))"
    command = [sys.executable, "-S", "-c", code, out]
    done = subprocess.run(command, cwd=source, capture_output=True, text=True)
    if done.returncode:
        raise Untestable(f"The build failed: {done.stderr.splitlines()[-1]}")
    return out / done.stdout.strip()


class ToyRepo:
    def __init__(self, path, package="toy", layout="src", requires=()):
        self.path, self.package, self.requires = Path(path), package, requires
        self.project, self._source = LAYOUTS[layout]
        self._clock = 1_700_000_000
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--template=", "--initial-branch=main")
        files = {**self.build_files("0.1.0"), "README.md": "A toy.\n"}
        files[self.module("cli.py")] = "def main():\n    print('toy')\n"
        if layout != "namespace":
            files[self.module("__init__.py")] = ""
        self.first = self.commit(files, "Start")

    def module(self, name):
        """The repository path of a file in the package."""
        return join(self.project, self._source, self.package.replace("-", "_"), name)

    def build_files(self, version):
        files = project_files(self.package, version, self._source, self.requires)
        return {join(self.project, name): text for name, text in files.items()}

    def git(self, *arguments):
        self._clock += 60
        variables = {key: value for key, value in os.environ.items() if key[:4] != "GIT_"}
        variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            variables[f"GIT_{role}_NAME"] = "Toy"
            variables[f"GIT_{role}_EMAIL"] = "toy@example.com"
            variables[f"GIT_{role}_DATE"] = f"{self._clock} +0000"
        command = ["git", "-c", "maintenance.auto=false", *arguments]
        return subprocess.check_output(command, cwd=self.path, env=variables, text=True).strip()

    def commit(self, files=None, message="Change"):
        """Write `files` (repository path to text, or to None to delete), and return the hash."""
        for name, text in (files or {}).items():
            if text is None:
                (self.path / name).unlink()
            else:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def tag(self, name, at="HEAD"):
        self.git("tag", "--annotate", "--message", name, name, at)
        return self.git("rev-parse", f"{name}^{{commit}}")

    def release(self, version):
        """Commit a new version, and tag it vVERSION."""
        self.commit(self.build_files(version), f"Release {version}")
        return self.tag(f"v{version}")

    def branch(self, name, at="HEAD"):
        """Start a branch, and switch to it."""
        self.git("switch", "--quiet", "--create", name, at)

    def switch(self, name):
        self.git("switch", "--quiet", name)

    def merge(self, branch, message=None):
        self.git("merge", "--quiet", "--no-ff", "--message", message or f"Merge {branch}", branch)
        return self.git("rev-parse", "HEAD")

    def serve(self, filters=True):
        """A URL for it, as a server that does or doesn't allow partial clones."""
        self.git("config", "uploadpack.allowFilter", str(filters))
        return self.path.as_uri()
