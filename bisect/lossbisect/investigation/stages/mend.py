"""Finding the edits that carry the user's script from the good end to the bad one.

It goes forward through the releases. At each that stops the script, that release and the one
before say what the edit may be, and runs of both say whether it works and keeps the results.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.build import Builder
from lossbisect.environments.installed import find_installed, owners
from lossbisect.environments.model import Candidate
from lossbisect.evidence import shown
from lossbisect.explanation.edits.guesses import guesses
from lossbisect.explanation.edits.library import Library
from lossbisect.explanation.edits.rewriting import Edit
from lossbisect.explanation.edits.stops import Stop, find_stop
from lossbisect.investigation.edited import EditedScript, Since, TestedEdit
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Space
from lossbisect.investigation.stages.ends import compare_far_enough, run_in_full
from lossbisect.progress import log
from lossbisect.readers.python import decoded, parse
from lossbisect.runs.collect import SILENT
from lossbisect.runs.model import WHOLE, Run
from lossbisect.runs.probe import Probe
from lossbisect.search.bisection import Boundary, Outcome, bisect
from lossbisect.symptoms.numbers import Results

MOST_EDITS = 40
_UNKNOWN = Verdict("unsure")


@dataclass(frozen=True)
class Editor:
    """Each method has the oracle make the edits that it finds, and says whether there are any."""

    builder: Builder
    probe: Probe

    def mend_the_bad_end(self, space: Space, judge: Judge) -> bool:
        results = run_in_full(judging_results(judge), space.planned().ends)
        # A probe that is only there to fail may give no results, which is no fault of a stack.
        for_stacks = results if isinstance(judge.symptom, Results) else judge
        good, bad = space.runnable(for_stacks).ends
        mender = _Mender(results, self.builder, self.probe, {})
        mender.gives_results = mender.run(good).failure != SILENT
        if not mender.stop_of(bad):  # It may stop only after the training.
            mender = replace(mender, judge=results.running(WHOLE))
        if not (mender.stop_of(bad) and mender.runs(good)):
            return False
        log.info("%s stops at a name that your code uses. Looking for edits", bad.label)
        mender.along(space.step_by_step(for_stacks, mender.imported_by_the_user(bad)))
        judge.oracle.use_script(mender.script)
        return bool(mender.edits)

    def mend_the_untested(self, judge: Judge, findings: Sequence[Finding]) -> bool:
        """Releases that lack a name for a while. Only edits that keep the results will do."""
        oracle, known = judge.oracle, judge.oracle.script
        failures = {one: run.failure for (one, _), run in oracle.history().items()}
        stopped = {c.label: c for c, f in failures.items() if f and f.origin and f.origin.missing}
        mender = _Mender(judging_results(judge), self.builder, self.probe, {**known.sources})
        mender.edits = known.edits
        for found in (one for one in findings if not (one.is_rounding or one.verdict.failure)):
            if gap := [stopped[label] for label in found.change.untested if label in stopped]:
                earlier = mender.edits
                mender.along([found.good, *gap], last=gap[-1])
                if not all(one.keeps_results for one in mender.edits[len(earlier) :]):
                    mender.edits = earlier
        oracle.use_script(mender.script)
        return mender.edits != known.edits


def judging_results(judge: Judge) -> Judge:
    """Whatever the symptom, an edit is judged by the results."""
    if isinstance(judge.symptom, Results):
        return replace(judge, target=None)
    return Judge(judge.oracle, Results(), WHOLE)


def unless_edits_differ(judge: Judge, found: Finding) -> Finding:
    """An edit's own effect is never charged to a release."""
    good, bad = map(judge.oracle.script.needed_by, (found.good, found.bad))
    one_sided = (one for one in (*good, *bad) if (one in good) != (one in bad))
    doubtful = [one.edit for one in one_sided if one.may_be_the_cause]
    if not (doubtful and found.is_change):
        return found
    return replace(found, settled=False).adding(shown("may be the edit", name=doubtful[0].old))


@dataclass
class _Mender:
    judge: Judge
    builder: Builder
    probe: Probe
    # The user's files that have been met so far.
    sources: dict[Path, str]
    edits: tuple[TestedEdit, ...] = ()
    gives_results: bool = True

    @property
    def script(self) -> EditedScript:
        return EditedScript(self.sources, self.edits)

    def run(self, candidate: Candidate, more: Sequence[Edit] = ()) -> Run:
        edited = self.script.on(candidate, more)
        return self.judge.oracle.observe([edited], self.judge.experiment)[0]

    def runs(self, candidate: Candidate, more: Sequence[Edit] = ()) -> bool:
        failure = self.run(candidate, more).failure
        return failure is None or (failure == SILENT and not self.gives_results)

    def compare(self, first: Candidate, second: Candidate) -> Verdict:
        return compare_far_enough(self.judge, first, second)[1]

    def stop_of(self, candidate: Candidate, more: Sequence[Edit] = ()) -> Stop | None:
        """Where the user's own code meets a name that isn't there, if that is how the run ends."""
        run = self.run(candidate, more)
        origin = run.failure.origin if run.failure else None
        if not (origin and origin.missing):
            return None
        lines = [(self._file_of(frame.file), frame.line) for frame in origin.frames if frame.own]
        homes = self.probe.folder, *self.probe.project
        read = (Path(path) for path in run.inputs if path.endswith(".py"))
        own = (path for path in read if any(map(path.is_relative_to, homes)))
        for file in {*(file for file, _ in lines), *own} - self.sources.keys():
            with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
                notebook = self.probe.notebook if str(file) == self.probe.target else None
                parse(text := notebook.source if notebook else decoded(file.read_bytes()))
                self.sources[file] = text
        texts = dict(sorted(self.sources.items())) | self.script.texts_on(candidate, more)
        return find_stop(origin.missing, [line for line in lines if line[0] in texts], texts)

    def _file_of(self, name: str) -> Path:
        is_the_notebook = name.endswith(".notebook.py") and self.probe.notebook
        return Path(self.probe.target) if is_the_notebook else self.probe.folder / name

    def imported_by_the_user(self, candidate: Candidate) -> set[str]:
        importing = r"(?m)^\s*(?:from|import) (\w+)"
        modules = set(re.findall(importing, "\n".join(self.sources.values())))
        sites = self.builder.build(candidate.environment()).sites
        return {package for site in sites for package in owners(site, modules)}

    def along(self, line: Sequence[Candidate], last: Candidate | None = None) -> None:
        good = line[0]
        while len(self.edits) < MOST_EDITS and self.stop_of(line[-1]):
            # A bisection, and a few runs to test what it finds.
            self.judge.oracle.expect(len(line).bit_length() + 5)
            boundary = self._first_stop(line)
            if boundary is None or not (made := self._mend(_since(line, boundary, last))):
                break
            self.edits += tuple(self._spread(one, good) for one in made)
            runs = self.runs(line[boundary.first_bad])
            line = line[boundary.first_bad if runs else boundary.last_good :]

    def _first_stop(self, line: Sequence[Candidate]) -> Boundary | None:
        def relate(_: int, index: int, *__: object) -> Outcome:
            if self.stop_of(line[index]):
                return "differ"
            if self.judge.oracle.out_of_runs:
                return "stop"
            return "agree" if self.runs(line[index]) else "untestable"

        # Names are most often dropped with a new major version.
        majors = [candidate.label.partition(".")[0] for candidate in line]
        likely = [n for n in range(1, len(line)) if majors[n] != majors[n - 1]]
        move, _ = bisect(len(line), relate, likely if len(likely) < 3 else (), first_only=True)
        return next(iter(move.found), None)

    def _spread(self, tested: TestedEdit, good: Candidate) -> TestedEdit:
        harmful = tested.runs_before and not tested.keeps_results
        tested = replace(tested, everywhere=harmful and self.runs(good, [tested.edit]))
        since = tested.since
        if tested.keeps_results is not False or since.commits:
            return tested
        is_good = since.before == good or self.compare(good, self.script.on(since.before)).agrees
        versions = (since.before if is_good else good).environment().versions
        return replace(tested, avoided_by=versions.get(since.package, ""))

    def _mend(self, since: Since) -> list[TestedEdit]:
        """The edits that one release makes necessary."""
        old, new = (self._library(side, since) for side in (since.before, since.first))
        made: list[TestedEdit] = []
        untried: list[Iterator[Edit]] = []
        while len(made) < MOST_EDITS and (stop := self.stop_of(since.first, _edits(made))):
            failure = self.run(since.first, _edits(made)).failure
            printed = f"{self.run(since.before).log}\n{failure.cause if failure else ''}"
            options = iter(guesses(stop, old, new, printed))
            if (chosen := self._choose(since, made, stop, options)) is None:
                break
            made.append(chosen)
            untried.append(options)
        if all(one.runs_before for one in made):
            return made
        return self._judge_across(since, made, [list(options) for options in untried])

    def _library(self, side: Candidate, since: Since) -> Library:
        environment = side.environment()
        layer = [environment.layer.folder] if environment.layer else []
        sites = [*layer, *self.builder.build(environment).sites]
        moved = since.before.environment().differences(since.first.environment())
        packages = filter(None, (find_installed(sites, name) for name in moved))
        own = {f"__own__{n}.py": text for n, text in enumerate(self.sources.values())}
        return Library.of(packages, own)

    def _choose(
        self, since: Since, made: Sequence[TestedEdit], stop: Stop, options: Iterator[Edit]
    ) -> TestedEdit | None:
        """The first that works. One that changes the results is the last resort."""
        changing = []
        for edit in options:
            edits = [*_edits(made), edit]
            texts = self.sources | self.script.texts_on(since.first, _edits(made))
            if edit.applied_to(texts[edit.file]) == texts[edit.file]:
                continue
            then = self.stop_of(since.first, edits)
            if then and (then.missing, then.lines) == (stop.missing, stop.lines):
                continue
            if then and then.missing.name in (edit.new or "").split("."):
                continue  # It is the edit itself that brought this name in.
            tested = self._judge_before(since, edit)
            if edit.kind == "attribute" and edit.new is None and not tested.keeps_results:
                continue  # To leave out work that counts is no way to mend a script.
            # The release may go on to fail for a reason of its own.
            if then or self.runs(since.first, edits) or tested.keeps_results:
                if tested.keeps_results is not False:
                    return tested
                changing.append(tested)
        return next(iter(changing), None)

    def _judge_before(self, since: Since, edit: Edit) -> TestedEdit:
        """On the release before, where nothing but the edit differs."""
        if not self.runs(since.before, [edit]):
            return TestedEdit(edit, since, _UNKNOWN, runs_before=False)
        sides = self.script.on(since.before), self.script.on(since.before, [edit])
        return TestedEdit(edit, since, self.compare(*sides), runs_before=True)

    def _across(self, since: Since, made: Sequence[TestedEdit]) -> Verdict:
        """The two releases, where the first has those of the edits that it can run with."""
        shared = [one.edit for one in made if one.runs_before and not one.keeps_results]
        sides = self.script.on(since.before, shared), self.script.on(since.first, _edits(made))
        return self.compare(*sides)

    def _judge_across(
        self, since: Since, made: list[TestedEdit], untried: Sequence[Sequence[Edit]]
    ) -> list[TestedEdit]:
        """An edit that only the new release can run keeps the results if the two agree."""
        verdict = self._across(since, made)
        for position, options in enumerate(untried):
            for edit in options:
                if made[position].runs_before or verdict.relation != "diverged":
                    break
                other = self._judge_before(since, edit)
                trial = [*made[:position], other, *made[position + 1 :]]
                sides = (self.script.on(since.first, _edits(each)) for each in (made, trial))
                # The first guess has an effect that a harmless edit lacks, or this one has none.
                if (other.keeps_results and self.compare(*sides).relation == "diverged") or (
                    other.keeps_results is None and self._across(since, trial).agrees
                ):
                    made, verdict = trial, self._across(since, trial)
        doubtful = [one for one in made if not (one.runs_before or one.edit.only_moves)]
        cleared = False
        if verdict.relation == "diverged":
            control = self._without(since, made, doubtful)
            cleared = control.relation == "diverged"
            verdict = verdict if control.agrees and len(doubtful) == 1 else _UNKNOWN
        return [
            one if one.runs_before else replace(one, verdict=verdict, cleared=cleared)
            for one in made
        ]

    def _without(
        self, since: Since, made: Sequence[TestedEdit], doubtful: Sequence[TestedEdit]
    ) -> Verdict:
        """With these arguments left out on both sides, nothing differs but the releases."""
        if not doubtful or any(one.edit.kind != "argument" for one in doubtful):
            return _UNKNOWN
        removals = [replace(one.edit, new=None, value=None) for one in doubtful]
        tested = [self._judge_before(since, edit) for edit in removals]
        if not all(one.runs_before for one in tested):
            return _UNKNOWN
        return self._across(since, [*(one for one in made if one not in doubtful), *tested])


def _edits(made: Sequence[TestedEdit]) -> list[Edit]:
    return [one.edit for one in made]


def _since(line: Sequence[Candidate], boundary: Boundary, last: Candidate | None) -> Since:
    before, first = line[boundary.last_good], line[boundary.first_bad]
    moved = before.environment().differences(first.environment())
    package = next((name for name in reversed(first.packages) if name in moved), moved[0])
    later = line[boundary.first_bad :] if first.environment().layer else ()
    untested = tuple(line[index].label for index in boundary.untested)
    return Since(package, before, first, untested, tuple(commit.label for commit in later), last)
