import importlib
import shutil
import sys
import textwrap
import traceback

import pytest

from lossbisect.evidence import Coverage
from lossbisect.explanation.functions.contract import Side, Trial
from lossbisect.explanation.functions.find import difference_between, find_functions

COVERED = Coverage(("loss",), 1)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def probe(root):
    """What `toy.loss()` gives with the release in `root`, and the side that describes the run."""
    executed = {}

    def record(frame, event, arg):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(f"{root}/"):
            file = code.co_filename.removeprefix(f"{root}/")
            executed[file, code.co_firstlineno, code.co_name] = None

    sys.path.insert(0, str(root))
    sys.setprofile(record)
    try:
        loss = importlib.import_module("toy").loss()
    finally:
        sys.setprofile(None)
        sys.path.remove(str(root))
        for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
            del sys.modules[name]
    return loss, Side(root, frozenset(file for file, _, _ in executed), tuple(executed))


class Releases:
    """Two releases of a package `toy`, each a source text or a mapping of files, really run."""

    def __init__(self, folder, good, bad):
        self.folder = folder
        for side, files in (("good", good), ("bad", bad)):
            files = {"__init__.py": files} if isinstance(files, str) else files
            write(folder / side, {f"toy/{n}": textwrap.dedent(t) for n, t in files.items()})
        self.good_loss, self.good = probe(folder / "good")
        self.bad_loss, self.bad = probe(folder / "bad")
        assert self.good_loss != self.bad_loss
        self.batches = []
        self.outcomes = []

    def try_patches(self, patches):
        self.batches.append(list(patches))
        return [self._try(patch) for patch in patches]

    def _try(self, patch):
        root = self.folder / f"patch{len(self.outcomes)}"
        release = self.bad if patch.into_bad else self.good
        shutil.copytree(release.root, root, ignore=shutil.ignore_patterns("__pycache__"))
        write(root, patch.files)
        try:
            loss, _ = probe(root)
            trial = Trial(
                {self.good_loss: "good", self.bad_loss: "bad"}.get(loss, "other"), covered=COVERED
            )
        except Exception:
            trial = Trial("crashed", traceback.format_exc())
        self.outcomes.append(trial.outcome)
        return trial

    def find(self, *hints, runner=None, **options):
        difference = difference_between(self.good, self.bad)
        return find_functions(difference, hints, runner or self.try_patches, **options)

    def culprits(self):
        finding = self.find()
        assert finding.functions, finding.evidence
        return {name.removeprefix("toy/__init__.py::") for name in finding.functions}


@pytest.fixture
def releases(tmp_path_factory):
    return lambda good, bad: Releases(tmp_path_factory.mktemp("releases"), good, bad)
