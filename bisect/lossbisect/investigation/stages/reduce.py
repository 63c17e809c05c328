"""The minimal script: drafted from the job's calls, used as a guide, and kept only if proved."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lossbisect.environments.model import Candidate
from lossbisect.explanation.functions.contract import Patch
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding, choose_answer
from lossbisect.investigation.guide import Guide, dispensable
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.scripts import Scripts
from lossbisect.investigation.stages.ends import Ends
from lossbisect.progress import log
from lossbisect.reduction.minimise import minimised
from lossbisect.reduction.outputs import Output, brought_back, gaps
from lossbisect.reduction.parts import Part, ending_at, imported_by, without
from lossbisect.result import MinimalScript, MinimalSide
from lossbisect.runs.model import Run
from lossbisect_probes.draft import DRAFTS_FILE, LIBRARIES

# A script steers only a job whose runs take this long, and this many times as long as its own.
SLOW_SECONDS, SLOWER_BY = 6.0, 2.0
# A smaller relative difference could be rounding, and doesn't stand for a change that is none.
_ROUNDING = 1e-6
# Minimising may leave no less than this part of the draft's difference.
_PART_KEPT = 0.01
# What the libraries need without saying which release of it.
_HELD_BENEATH = (
    "torch",
    "numpy",
    "scipy",
    "pillow",
    "transformers",
    "accelerate",
    "huggingface-hub",
)


@dataclass(frozen=True)
class Reducer:
    scripts: Scripts
    enabled: bool = True
    may_steer: bool = True

    def guided(self, ends: Ends) -> Ends:
        """With a guide, if the job is slow and a script differs between its ends too."""
        judge, good = ends.judge, ends.line.ends[0]
        differ = ends.verdict.difference.exceeded and _are_libraries(good.packages)
        if not (self.enabled and self.may_steer and differ):
            return ends
        runs = judge.oracle.observe(ends.line.ends, judge.experiment)
        seconds = min(run.seconds_when_compiled for run in runs)
        if seconds < SLOW_SECONDS:
            return ends
        with dispensable():
            run = _recording(judge.shortened(good, ends.verdict.step), good)
            drafts = _drafts(run)
            outputs = self.scripts.outputs(drafts, ends.line.ends) if drafts else []
            for draft, (before, after) in zip(drafts, outputs, strict=True):
                # The quickest of each, since a first run also downloads.
                own = min(before.seconds, after.seconds)
                if gaps(before, after) and SLOWER_BY * own < min(seconds, run.seconds):
                    log.info("A small script differs too, so it shows the job where to look")
                    script = without(draft, _failing(before, after))
                    return replace(ends, judge=replace(judge, guide=Guide(self.scripts, script)))
        return ends

    def __call__(
        self, ends: Ends, findings: Sequence[Finding]
    ) -> tuple[Ends, MinimalScript | None]:
        """The answer's minimal script. From here on, the ends have a guide only if it is proved."""
        judge, position = ends.judge, choose_answer(findings, ends.judge.target)
        found = None if position is None else findings[position]
        minimal = guide = None
        if self.enabled and found and _are_libraries(found.change.packages):
            with dispensable():
                try:
                    draft, sides = _proved_draft(self.scripts, judge, found)
                    guide = judge.guide and Guide(self.scripts, draft, (found.good, found.bad))
                    minimal = _minimal(draft, sides)
                except _NoScript as why:
                    judge.oracle.note(f"There is no minimal script, because {why}.")
        return replace(ends, judge=replace(judge, guide=guide)), minimal


class _NoScript(Exception):
    """Its message is the reason."""


@dataclass(frozen=True)
class _Sides:
    """A change's two sides, and the bad one with the proved functions restored."""

    scripts: Scripts
    candidates: tuple[Candidate, Candidate, Candidate]
    least_gap: float

    def shown(self, outputs: Sequence[Output]) -> dict[int, float]:
        """The lines that differ between the two and that the proof brings back, with their gaps."""
        good, bad, restored = outputs
        large = {n: gap for n, gap in gaps(good, bad).items() if gap > self.least_gap}
        return brought_back(good, restored, large)

    def show_change(self, scripts: Sequence[str]) -> list[bool]:
        outputs = self.scripts.outputs(scripts, self.candidates)
        return [bool(self.shown(three)) and not _failing(*three) for three in outputs]


def _proved_draft(scripts: Scripts, judge: Judge, found: Finding) -> tuple[str, _Sides]:
    """A draft that ends in a line which differs where the job does, and which its proof mends."""
    if not (found.proof and found.proof.patch and found.names_a_release):
        raise _NoScript("no old code was proved to undo the change, and it is checked with that")
    recorded = (run for (_, mode), run in judge.oracle.history().items() if mode.calls)
    run = next(recorded, None)
    run = run or _recording(judge.shortened(found.good, found.verdict.step), found.good)
    if run.failure:
        raise _NoScript(f"the job's calls couldn't be recorded: {run.failure.cause}")
    if not (drafts := _drafts(run)):
        raise _NoScript("none of the job's calls that give numbers could take made-up data")
    log.info("Making a minimal script")
    tester = CureTester(judge, found.good, found.bad, found.change.packages[0])
    restored = tester.patched(Patch(found.proof.patch, "the proved code restored"))
    candidates = found.good, found.bad, restored
    sides = _Sides(scripts, candidates, 0 if found.is_rounding else _ROUNDING)
    drafts = _with_other_seeds(drafts)
    for draft, outputs in zip(drafts, scripts.outputs(drafts, candidates), strict=True):
        if shown := sides.shown(outputs):
            # One line is enough: the first that shows it plainly.
            line = min(n for n, gap in shown.items() if gap >= _PART_KEPT * max(shown.values()))
            others = map(Part, outputs[0].printed.keys() - {line})
            sides = replace(sides, least_gap=max(sides.least_gap, _PART_KEPT * shown[line]))
            return ending_at(draft, line, but_for={*_failing(*outputs), *others}), sides
    raise _NoScript("the job's calls don't show this change on tiny models and made-up data")


def _minimal(draft: str, sides: _Sides) -> MinimalScript:
    """Variants share a process, so the one that is kept has to pass in a process of its own."""
    for script in dict.fromkeys((minimised(draft, sides.show_change), draft)):
        if sides.show_change([script])[0]:
            good, bad, _ = sides.candidates
            before, after = sides.scripts.output(script, (good, bad))
            return MinimalScript(script, _side(script, good, before), _side(script, bad, after))
    raise _NoScript("the script didn't show the change a second time")


def _are_libraries(packages: Iterable[str]) -> bool:
    return not set(LIBRARIES.values()).isdisjoint(packages)


def _recording(judge: Judge, candidate: Candidate) -> Run:
    """It is perturbed too, so that it can stand in for the run that measures rounding."""
    perturbed = judge.experiment.but(perturb=1)
    (run,) = judge.oracle.observe([candidate], perturbed.but(calls=True))
    if run.trace:
        judge.oracle.observe([candidate], perturbed)
    return run


def _drafts(run: Run) -> list[str]:
    file = run.folder / "artifacts" / DRAFTS_FILE if run.folder else None
    drafts = json.loads(file.read_text("utf-8")) if file and file.is_file() else []
    return [without(draft, ()) for draft in drafts if "print(" in draft]


def _with_other_seeds(drafts: Sequence[str]) -> list[str]:
    """A coarse result, such as the chosen tokens, shows a change only on some weights and data."""
    reseeded = (one.replace("seed(0)", f"seed({seed})") for seed in range(4) for one in drafts)
    return list(dict.fromkeys(reseeded))


def _failing(*outputs: Output) -> set[Part]:
    return {Part(position) for output in outputs for position in output.failed}


def _side(script: str, candidate: Candidate, output: Output) -> MinimalSide:
    environment = candidate.environment()
    imported = {LIBRARIES.get(module, module) for module in imported_by(script)}
    pins = [pin for pin in environment.pins if pin.name in (*imported, *_HELD_BENEATH)]
    private = {pin.name for pin in pins if pin.url or pin.source}
    if environment.layer or private & imported & set(LIBRARIES.values()):
        raise _NoScript("a library that it would need doesn't come from the default index")
    # The default index has no build such as 2.13.0+cpu.
    requirements = tuple(f"{pin.name}=={pin.version.partition('+')[0]}" for pin in pins)
    python = ".".join(environment.python.version.split(".")[:2])
    return MinimalSide(python, requirements, tuple(output.printed.values()))
