"""Console scripts that start whichever `python` is on PATH, which is the candidate's."""

import os
import re
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

_SHEBANG = "#!/usr/bin/env python"


def copy_scripts(source: Path, target: Path) -> None:
    """An installer names the interpreter that it was given, which lacks the other packages."""
    for script in filter(Path.is_file, source.glob("*")):
        text = re.sub(rb"\A#!.*python.*", _SHEBANG.encode(), script.read_bytes())
        (target / script.name).write_bytes(text)
        (target / script.name).chmod(0o755)


def add_scripts(sites: Sequence[Path], bin_folder: Path) -> None:
    """Write the missing commands of the packages in `sites`, such as `torchrun`."""
    for distribution in distributions(path=[str(site) for site in sites]) if sites else ():
        for point in distribution.entry_points.select(group="console_scripts"):
            script = bin_folder / os.path.basename(point.name)
            if not script.exists():
                script.write_text(
                    f"{_SHEBANG}\nimport sys\nfrom importlib.metadata import EntryPoint\n"
                    f"if __name__ == '__main__':\n"
                    f"    sys.exit(EntryPoint('', {point.value!r}, '').load()())\n"
                )
                script.chmod(0o755)
