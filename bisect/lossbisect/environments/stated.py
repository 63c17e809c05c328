"""What an environment file asks for on this machine: which of its extras, and which builds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from lossbisect.environments.cuda import Card, cuda_of, mismatch
from lossbisect.environments.local_builds import LocalBuilds
from lossbisect.environments.pythons import Python
from lossbisect.environments.resolve import exact_version, name_of
from lossbisect.readers.environments import EnvironmentFile


def applying(requirements: Sequence[str], python: Python) -> list[str]:
    """The requirements whose markers hold on this Python, without the markers."""
    facts = {"python_version": python.short, "python_full_version": python.version, "extra": ""}
    kept = []
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate(facts):
            requirement.marker = None
            kept.append(str(requirement))
    return kept


def for_this_machine(
    file: EnvironmentFile, python: Python, gpu: Card | None, builds: LocalBuilds
) -> EnvironmentFile:
    """Without markers or alternatives, and with each local tag that can be had."""

    def fitness(requirements: Sequence[str]) -> tuple[bool, tuple[int, int]]:
        """The newest CUDA that suits the GPU. Without one, a build for the CPU."""
        versions = {name_of(r): exact_version(r) or "" for r in applying(requirements, python)}
        fits = not mismatch(versions, gpu) if gpu else "+cpu" in versions.get("torch", "")
        return fits, cuda_of(versions) or (0, 0)

    notes = []
    if file.alternatives:
        options = dict(file.alternatives)
        name = max(options, key=lambda n: fitness((*options[n].requirements, *options[n].builds)))
        file = options[name]
        notes.append(
            f"Of {', '.join(options)}, which exclude each other, {name} is taken for this machine."
        )
    tagged = applying(file.builds, python)
    # Poetry's lock lists a build for each extra, and doesn't say which was installed.
    torches = [build for build in tagged if name_of(build) == "torch"]
    torch = max(torches, key=lambda build: fitness([build]), default="")
    tagged.sort(key=lambda build: build.partition("+")[2] == torch.partition("+")[2])
    if len(torches) > 1:
        notes.append(f"Of its {len(torches)} builds of torch, {torch} is taken for this machine.")
    chosen = {_release(build): build for build in tagged}
    requirements = []
    for text in applying(file.requirements, python):
        # A --base may hold a build that no index has, and that fits the plain pin.
        if (build := chosen.get(_release(text))) and not python.packages:
            places = (url for name, url in file.indexes if name in ("", name_of(text)))
            text, note = builds.take(build, places)
            notes += filter(None, [note])
        requirements.append(text)
    return replace(file, requirements=tuple(requirements), notes=(*file.notes, *notes), builds=())


def _release(requirement: str) -> tuple[str, str]:
    return name_of(requirement), (exact_version(requirement) or requirement).partition("+")[0]
