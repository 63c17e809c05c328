"""`--prepare`: fetch what a command will need, so that it can run where there is no network."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from lossbisect.candidates.index import between
from lossbisect.commands.session import Session
from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.model import Candidate
from lossbisect.environments.resolve import name_of
from lossbisect.errors import Untestable, UsageError
from lossbisect.investigation.spaces import Line, Space
from lossbisect.investigation.spaces.packages import Packages
from lossbisect.investigation.stages.ends import FIRST_STEPS, patience_for
from lossbisect.progress import log
from lossbisect.quoting import listed
from lossbisect.result import Outcome, Result
from lossbisect.runs.model import WHOLE, Experiment


def prepare_search(session: Session, space: Space) -> Outcome:
    """The ends are run, since that settles the stacks and fetches their models."""
    line = space.runnable(session.judge().running(_begin(session)))
    line = (
        line if len(line.candidates) > 2 or len(set(line.stacks.values())) > 1 else space.listed()
    )
    others, notes = list(line.candidates), []
    if isinstance(space, Packages):
        asked = session.catalog.chooser.requested.beside(())
        likely = {session.catalog.package, *(set(map(name_of, asked)) - {"torch", "numpy"})}
        others += _releases_between(session, space, likely)
        if rest := [name for name in space.factors if name not in (*likely, "python")]:
            notes.append(f"Only the two ends' versions were fetched of {listed(rest)}.")
    elif session.reader.source and not line.ends[0].environment().layer:
        notes.append("Commits weren't fetched, so offline the search may end at the release.")
    _install_controls(session, line)
    return prepare(session, line.ends, others, notes)


def prepare(
    session: Session,
    tried: Sequence[Candidate],
    others: Sequence[Candidate] = (),
    notes: Sequence[str] = (),
) -> Outcome:
    """Run those to be `tried`, and install the `others`."""
    said = [*_shortfalls(session, tried, _begin(session)), *notes]
    candidates = list(dict.fromkeys((*tried, *others)))
    installed = 0
    for candidate in candidates:
        try:
            session.catalog.builder.build(candidate.environment())
            installed += 1
            log.info("  %s: installed", candidate.label)
        except Untestable as error:
            said.append(f"{candidate.label} won't install: {error.message}")
    if not session.runner.executor.machine.gpus:
        said.append(
            "No GPU was used here. If the one where it will run needs another torch, hold that "
            "with --with in both commands."
        )
    message = (
        f"Nothing was searched. {installed} of {len(candidates)} candidates are installed. Where "
        "there is no network, set UV_OFFLINE=1 and HF_HUB_OFFLINE=1 and leave out --prepare."
    )
    runs = session.runner.started
    return Outcome(Result(session.command, "dry-run", message, runs=runs, notes=tuple(said)))


def _begin(session: Session) -> Experiment:
    if session.options.executor != "local":
        raise UsageError(
            "--prepare fills this machine's caches, and each Ray node has its own.",
            "Run it on each node, without --executor and --address.",
        )
    session.runner.store.ignore_earlier()  # A stored run would download nothing.
    first_steps = Experiment(steps=FIRST_STEPS, patience=patience_for(session.options.timeout))
    return WHOLE if session.options.full else first_steps


def _shortfalls(session: Session, tried: Sequence[Candidate], how: Experiment) -> Iterator[str]:
    for candidate, run in zip(tried, session.oracle.observe(tried, how), strict=True):
        later = "so what the probe downloads after that is missing"
        if failure := run.failure:
            # Any other failure may only mean that this machine lacks the GPU.
            if failure.missing or failure.kind in ("install", "usage", "passing"):
                raise Blocked(candidate, failure).error()
            yield f"{candidate.label} didn't run to its end here, {later}: {failure.cause}"
        elif run.stopped_at:
            yield f"{candidate.label} was stopped at step {run.stopped_at}, {later}."


def _install_controls(session: Session, line: Line) -> None:
    """Where a dependency moves with the package, each neighbour is also run with the other's."""
    for pair in itertools.pairwise(line.candidates if line.package else ()):
        for own, other in itertools.permutations(pair):
            with contextlib.suppress(Untestable):
                mine, theirs = own.environment(), other.environment()
                if len(mine.differences(theirs)) > 1 and not mine.layer:
                    pin = f"{line.package}=={mine.versions[str(line.package)]}"
                    crossed = line.stacks[pair[1]].holding(theirs).environment(pin)
                    session.catalog.builder.build(crossed)


def _releases_between(session: Session, space: Packages, likely: set[str]) -> Iterator[Candidate]:
    index, blends = session.catalog.chooser.index, space.blends
    for name in filter(likely.__contains__, space.factors):
        pins = [p for side in (blends.good, blends.bad) for p in side.pins if p.name == name]
        ends = [
            found for pin in pins if not pin.url and (found := index.release(name, pin.version))
        ]
        if len(ends) == 2:
            stack = blends.stack((), varying=name)
            for release in between(index.releases(name), *ends)[1:-1]:
                yield stack.with_release(name, release)
