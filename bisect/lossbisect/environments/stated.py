"""What an environment file asks for on this machine: which of its extras, and which builds."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lossbisect.candidates.origins import Origins
from lossbisect.candidates.sources import local_folder
from lossbisect.environments.cuda import Card, cuda_of, mismatch
from lossbisect.environments.pythons import Python
from lossbisect.environments.resolve import exact_version, name_of
from lossbisect.errors import UsageError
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
    file: EnvironmentFile, python: Python, gpu: Card | None, origins: Origins
) -> EnvironmentFile:
    """Without markers or alternatives, and with each local tag that can be had.

    From here on, its packages come from the sources that it states.
    """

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
    statements = origins.state(file.sources)
    for name, version, hashes in file.hashes:
        origins.state_hashes(name, version, hashes)

    def settle(text: str) -> str:
        requirement = Requirement(origins.addressed(text, strictly=True))
        if requirement.url:
            if (path := local_folder(requirement.url)) and not path.exists():
                raise UsageError(
                    f"{requirement.name} is stated to come from {path}, which doesn't exist.",
                    "Put the file there. If it is the public package, write NAME==VERSION instead.",
                )
            requirement.url = origins.without_login(requirement.url)
        elif version := pinned(text):
            # A --base may hold a build that no index has, and that fits the plain pin.
            build = None if python.packages else pinned(chosen.get(_release(text), "x"))
            if build and origins.state_build(name_of(text), build, statements):
                version, requirement.specifier = build, SpecifierSet(f"=={build}")
            elif build:
                notes.append(
                    f"No index within reach has {requirement.name} {build}, so it is taken as "
                    f"{version}. Whatever sets the +{build.local} build apart is left out of the "
                    "comparison."
                )
            origins.state_release(name_of(text), version, statements)
        return str(requirement)

    with ThreadPoolExecutor(8) as pool:
        requirements = tuple(pool.map(settle, applying(file.requirements, python)))
    for source in (one.source for one in statements if one.source.holds_builds):
        if not tagged:
            notes.append(f"Builds at {source.url} are taken only by their local tag, as in +cu118.")
    return replace(
        file, requirements=requirements, notes=(*file.notes, *sorted(set(notes))), builds=()
    )


def pinned(requirement: str) -> Version | None:
    exact = [s.version for s in Requirement(requirement).specifier if s.operator == "=="]
    return Version(exact[0]) if exact and "*" not in exact[0] else None


def _release(requirement: str) -> tuple[str, str]:
    return name_of(requirement), (exact_version(requirement) or requirement).partition("+")[0]
