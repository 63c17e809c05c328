"""repro/: both sides of a result, for someone who has uv and no lossbisect."""

from __future__ import annotations

import importlib.util
import json
import re
from pathlib import Path

import tomli_w

from lossbisect.quoting import quoted
from lossbisect.report import markup, minimal
from lossbisect.report.scrub import REDACTED
from lossbisect.report.setup_facts import two_sides
from lossbisect.result import Outcome, ProbeRecord, Result, RunRecord

_STANDALONE = Path(__file__).with_name("standalone")
_PROBES = "lossbisect_probes"
# The bad side has a copy of its own where its release needs other edits to the script.
_FOLDER, _BAD_FOLDER = "probe", "probe-bad"


def repro_files(outcome: Outcome) -> dict[str, str]:
    """Text by path within repro/. Empty when nothing was run, as with two logs."""
    sides, probe = two_sides(outcome), outcome.probe
    small = {minimal.FILE: minimal.file_text(outcome.minimal)} if outcome.minimal else {}
    if sides is None or probe is None:
        return small
    folders = _FOLDER, _FOLDER if sides[0].sources == sides[1].sources else _BAD_FOLDER
    files = small | {
        "README.md": _readme(probe, *sides, bool(small)),
        "good.py": _script(probe, sides[0], outcome.result, folders[0]),
        "bad.py": _script(probe, sides[1], outcome.result, folders[1]),
        "launch.py": (_STANDALONE / "launch.py").read_text("utf-8"),
    }
    deterministic = any(side.deterministic for side in sides)
    # A built-in probe prints its own numbers.
    if probe.kind != "built-in" or probe.max_steps or deterministic:
        files["hook/sitecustomize.py"] = (_STANDALONE / "print_losses.py").read_text("utf-8")
    for folder, side in zip(folders, sides, strict=True):
        sources = probe.sources | side.sources
        files |= {_source_path(folder, name): text for name, text in sources.items()}
    return files | _probe_package(probe.kind == "built-in", deterministic)


def _source_path(folder: str, name: str) -> str:
    """Always inside the folder."""
    parts = [part for part in name.split("/") if part not in ("", ".", "..")]
    return "/".join([folder, *(parts or ["unnamed"])])


def _probe_package(built_in: bool, deterministic: bool) -> dict[str, str]:
    spec = importlib.util.find_spec(_PROBES)
    assert spec and spec.origin, "the probes ship in the same wheel"
    root = Path(spec.origin).parent
    needed = ("builtin/**/*",) if built_in else ("protection.py", "hook/*", "shield/*", "uploads/*")
    kernels = ("determinism.py", "builtin/__init__.py", "builtin/kernels.py") * deterministic
    patterns = ("__init__.py", "hooks.py", *needed, *kernels)
    paths = [path for pattern in patterns for path in root.glob(pattern)]
    return {
        f"{_PROBES}/{path.relative_to(root).as_posix()}": path.read_text("utf-8")
        for path in sorted(paths)
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


def _script(probe: ProbeRecord, run: RunRecord, result: Result, folder: str) -> str:
    # Any patch release will do: uv has no build of some, and would fetch one needlessly.
    minor = re.search(r"\d+\.\d+", run.python)
    header = [
        "/// script",
        *([f'requires-python = "=={minor[0]}.*"'] if minor else []),
        "dependencies = [",
        *(f"    {json.dumps(line, ensure_ascii=False)}," for line in _installable(run)),
        "]",
        *_sources(run),
        "///",
    ]
    costs = {"show_costs": True} if result.symptom in ("time", "memory") else {}
    given = _settings(probe, run, result.system, folder) | costs
    settings = "".join(f"    {name}={value!r},\n" for name, value in given.items())
    return (
        "".join(f"# {line}\n" for line in header)
        + f"\nfrom launch import launch\n\nprint({f'== {run.label} =='!r}, flush=True)\n"
        + f"launch(\n{settings})\n"
    )


def _installable(run: RunRecord) -> list[str]:
    """Without a build's name, as in torch==2.13.0+cpu, unless the header says where that is."""
    sourced = {name for name, _, _ in run.origins}
    return [
        line
        if line.partition("==")[0] in sourced
        else re.sub(r"^([\w.-]+==[^+]+)\+.*", r"\1", line)
        for line in run.packages
    ]


def _sources(run: RunRecord) -> list[str]:
    """The header's lines that keep uv from taking a private package's namesake."""
    indexes = [
        {"name": name, "url": url, "format": "flat" if flat else "simple", "explicit": True}
        for name, url, flat in run.origins
    ]
    tables = {"sources": {name: {"index": name} for name, _, _ in run.origins}, "index": indexes}
    return tomli_w.dumps({"tool": {"uv": tables}}).splitlines() if indexes else []


def _settings(
    probe: ProbeRecord, run: RunRecord, system: dict[str, str], folder: str
) -> dict[str, object]:
    """The arguments of `launch`."""
    settings: dict[str, object] = {} if folder == _FOLDER else {"folder": folder}
    if probe.kind == "command":
        settings["command"] = probe.name
    elif probe.kind == "script":
        settings["script"] = _source_path(folder, probe.name)
    else:
        settings["script"] = f"{_PROBES}/builtin/{probe.name.replace('-', '_')}.py"
    if probe.kind != "built-in":
        settings |= {"protected": True, "allow_uploads": False}
    if run.deterministic:
        settings["deterministic"] = True
    defaults = {"PYTHONHASHSEED": "0"}
    if system.get("threads", "").isdigit():
        defaults["OMP_NUM_THREADS"] = system["threads"]
    if system.get("device", "").lower().startswith("cpu"):
        defaults["CUDA_VISIBLE_DEVICES"] = ""
    settings["arguments"] = list(run.arguments)
    settings["variables"] = {k: v for k, v in probe.variables.items() if v != REDACTED}
    settings["defaults"] = defaults
    if not probe.max_steps:
        return settings
    if run.trace and run.trace.source == "printed" and run.trace.series:
        # The hook sees no backward call here, so the launcher counts the printed lines.
        series = run.trace.series[0]
        named = rf"(?i){re.escape(series.metric)}\W*(?:\d|nan|inf)"
        pattern = named if re.search(named, run.log) else r"\d\.\d"
        return settings | {"stop_after": (len(series.steps), pattern)}
    return settings | {"max_steps": probe.max_steps}


def _readme(probe: ProbeRecord, good: RunRecord, bad: RunRecord, has_minimal: bool) -> str:
    sides = [
        f"- `uv run {name}.py` shows {markup.code(run.label)}, recorded on Python "
        f"{markup.text(run.python)}."
        for name, run in (("good", good), ("bad", bad))
    ]
    parts = [
        "# Both sides, without lossbisect",
        "\n".join(sides),
        "[uv](https://docs.astral.sh/uv/) installs the packages at the top of each file. Lines "
        "marked [repro] come from `hook/`, which watches torch. The last digits vary with the "
        "hardware.",
    ]
    if has_minimal:
        parts.append("`minimal.py` shows the change in a few lines. Its top says how to run it.")
    if probe.kind != "built-in":
        parts.append(
            "The script starts in `probe/`. As in the search, what it writes is thrown away and "
            "its uploads are held back, unless you set `allow_uploads` in the file that you run."
        )
    if good.sources != bad.sources:
        parts.append(
            f"The two need different edits to the script, so bad.py has a copy of its own in "
            f"`{_BAD_FOLDER}/`. What is said of `{_FOLDER}/` holds for that too."
        )
    if edited := good.sources | bad.sources:
        parts.append(
            f"{', '.join(map(markup.code, edited))}: as in the search, with the edits that each "
            "release needs. A project that you install must have those edits too."
        )
    models = {f"{name}@{at}": None for run in (good, bad) for name, at in run.models.items()}
    local = [line for line in (*good.packages, *bad.packages) if re.search(r"file:|==.*\+", line)]
    for heading, items in (
        ("These inputs weren't copied. Put those with relative paths in `probe/`:", probe.inputs),
        (
            "These projects must be installed too, as in `uv run --with-editable PATH good.py`:",
            probe.project,
        ),
        ("Hub models, and the revisions that were read:", models),
        ("Secrets to set yourself:", [k for k, v in probe.variables.items() if v == REDACTED]),
        ("The search ran on these builds, which another index may lack:", dict.fromkeys(local)),
    ):
        if items:
            parts += [heading, "\n".join(f"- {markup.code(item)}" for item in items)]
    texts = (probe.name, *good.arguments, *bad.arguments, *probe.sources.values())
    if any(REDACTED in text for text in texts):
        parts.append(f"{quoted(REDACTED)} stands where a secret was. Put your own there.")
    return "\n\n".join(parts) + "\n"
