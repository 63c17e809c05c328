"""The tested edits to the user's script: in words, and as script.patch."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lossbisect.comparison.shifts import largest_shifts
from lossbisect.comparison.verdict import Blocked
from lossbisect.explanation.edits.rewriting import Edit, lines_of, tidied
from lossbisect.explanation.hunks import patch_file
from lossbisect.investigation.edited import EditedScript, TestedEdit
from lossbisect.investigation.stages.conclude import Conclusion
from lossbisect.quoting import listed, quoted
from lossbisect.readers.python import decoded
from lossbisect.report import headlines, size
from lossbisect.report.conclusions import outcome_of
from lossbisect.report.scrub import scrub
from lossbisect.result import Outcome, Result, ScriptEdit
from lossbisect.symptoms.base import Symptom
from lossbisect.symptoms.numbers import Results

PATCH = "script.patch"


def with_edits(outcome: Outcome, script: EditedScript, folder: Path, out: Path | None) -> Outcome:
    """`folder` is the one that lossbisect was run in, and `out` the one that it writes."""
    if not script.edits:
        return outcome
    edited = script.texts([one.edit for one in script.edits])
    files = {file: _Rewritten(file, script.sources[file], text) for file, text in edited.items()}
    paths = {file: os.path.relpath(file.resolve(), folder.resolve()) for file in files}
    edits = tuple(
        ScriptEdit(
            path=paths[one.edit.file],
            line=files[one.edit.file].places.get(one.edit.line, one.edit.line),
            what=_what(one.edit),
            release=one.since.labels[1],
            keeps_results=one.keeps_results,
            package=one.since.package,
            evidence=_evidence(one),
        )
        for one in script.edits
    )
    patches = {paths[file]: _patch(outcome, paths[file], one) for file, one in files.items()}
    notes = [*_notes(script)]
    if by_hand := [quoted(path) for path, patch in patches.items() if not patch]:
        notes.append(
            f"{PATCH} lacks the edits to {listed(by_hand)}, so make those by hand. It leaves out "
            "files outside this folder, lines with a secret, and notebooks in an unusual layout."
        )
    result = outcome.result
    # The edits have the message's last paragraph, under whose first line the screen lists them.
    summary, (answer, *behind) = _summary(edits, script), result.message.split("\n\n")
    message = "\n".join([answer, "", summary, *behind])
    if not result.changes:  # It would be taken to hold for the script as it is.
        message = f"{summary}\nWith the script edited: {result.message}"
    if any(patches.values()):
        command = quoted(f"patch -p1 < {shlex.quote(os.path.join(out or '', PATCH))}")
        notes.append(f"To make the edits, run this in the present folder: {command}")
        all_is_kept = all(edit.keeps_results for edit in edits) and len(result.changes) == 1
        if result.status == "no-change" or (all_is_kept and result.changes[0].failure):
            others = tuple(note for note in result.notes if note != result.next_step)
            result = replace(result, notes=others, next_step=notes[-1])
    result = _with_advice_on_edits(result, script)
    result = replace(result, message=message, edits=edits, notes=(*notes, *result.notes))
    return replace(outcome, result=result, patch="".join(patches.values()))


def _with_advice_on_edits(result: Result, script: EditedScript) -> Result:
    """The search's advice is about the edited script, which may not give the user's results."""
    avoidable = next((one for one in script.edits if one.avoided_by), None)
    if avoidable is None:
        needs = any(not one.since.last for one in script.edits)
        rider = " It ran with the edits that it needs." * needs
        changes = (
            replace(one, advice=(one.advice[0] + rider, *one.advice[1:])) if one.pin else one
            for one in result.changes
        )
        return replace(result, changes=tuple(changes))
    package, version = avoidable.since.package, avoidable.avoided_by
    pin = f"{package}=={version}"
    earlier = ", with the edits that it needs" * (avoidable is not script.edits[0])
    step = (
        f"To keep your present results, use {package} {version}, which was tested{earlier}: "
        f"{quoted(shlex.join(['uv', 'add', pin]))} (or `pip install`)."
    )
    notes = (*(note for note in result.notes if note != result.next_step), step)
    # Whatever cures a change gives the results of the edited script, and not the user's.
    changes = (replace(one, pin=None, advice=()) for one in result.changes)
    return replace(result, changes=tuple(changes), notes=notes, next_step=step)


def with_numbers_behind(
    failure: Conclusion, symptom: Symptom, behind: Conclusion | Blocked
) -> Outcome:
    """A search for a failure, followed by what a search of the results found once it was mended."""
    first = outcome_of(failure, "run", symptom, *headlines.of_search(failure, symptom))
    if isinstance(behind, Blocked):
        state = "still fails" if behind.failure.origin else "gives no results to compare"
        words = f"With the script edited: {behind.candidate.label} {state}: {behind.failure.cause}."
        message = f"{first.result.message}\n\n{words}"
        return replace(first, result=replace(first.result, message=message))
    then = outcome_of(behind, "run", Results(), *headlines.of_search(behind, Results()))
    result, count = first.result, len(first.result.changes)
    headline = then.result.message.partition("\n")[0]
    result = replace(
        result,
        message=f"{result.message}\n\nWith the script edited: {headline}",
        changes=(*result.changes, *then.result.changes),
        notes=(*result.notes, *(one for one in then.result.notes if one != then.result.next_step)),
    )
    tables = (replace(t, change=t.change + count) for t in then.tables if t.change is not None)
    return replace(first, result=result, tables=(*first.tables, *tables))


class _Rewritten:
    """One of the user's files, as it is on the disk and as it would be."""

    def __init__(self, file: Path, source: str, edited: str) -> None:
        lines = tidied(source, edited)
        self.before, self.after = source, "".join(lines)
        # Where the lines of a notebook's script lie in its file.
        self.places: dict[int, int] = {}
        if file.suffix.lower() == ".ipynb":
            self.before = decoded(file.read_bytes())
            self.after = self._in_the_notebook(lines_of(source), lines)

    def _in_the_notebook(self, old: list[str], new: list[str]) -> str:
        """Jupyter writes each line of a cell on a line of its own."""
        stored = lines_of(self.before)
        texts = [line.strip().rstrip(",").removesuffix('"').removesuffix("\\n") for line in stored]
        for index, pair in enumerate(zip(old, new, strict=False)):
            was, now = (json.dumps(line.rstrip("\n"), ensure_ascii=False)[:-1] for line in pair)
            if was != now:
                places = [place for place, text in enumerate(texts) if text == was]
                if len(places) != old.count(old[index]):
                    return self.before
                place = places[old[:index].count(old[index])]
                stored[place], self.places[index + 1] = (
                    stored[place].replace(was, now, 1),
                    place + 1,
                )
        return "".join(stored)


def _patch(outcome: Outcome, path: str, file: _Rewritten) -> str:
    """With as much context as holds no secret, since a secret would be taken out."""
    for context in (3, 1, 0) if not path.startswith(os.pardir + os.sep) else ():
        # After a name with a space, `patch` needs a tab.
        name = path + "\t" * (" " in path)
        patch = patch_file({name: file.before}, {name: file.after}, context)
        if scrub(replace(outcome, patch=patch), identity=False).patch == patch:
            return patch
    return ""


def _what(edit: Edit) -> str:
    old, new = quoted(edit.old), quoted(edit.new)
    if edit.kind == "parameter":
        return f"add the parameter {quoted(f'{edit.old}=None')}"
    if edit.new is None:
        return f"remove the {'call of' if edit.kind == 'attribute' else edit.kind} {old}"
    if edit.kind == "assignment":
        return f"set {new} after the call, in place of the argument {old}"
    if edit.value:
        return f"replace the argument {old} with {quoted(f'{edit.new}={edit.value}')}"
    if edit.kind == "argument":
        return f"rename the argument {old} to {new}"
    module, _, name = edit.new.rpartition(".")
    if edit.kind == "import" and name == edit.old:
        return f"import {old} from {quoted(module)}"
    return f"{'use' if edit.kind == 'attribute' else 'import'} {new} in place of {old}"


def _evidence(tested: TestedEdit) -> str:
    (before, first), verdict = tested.since.labels, tested.verdict
    if tested.runs_before:
        sides = f"On {before}, the results with and without it"
    else:
        sides = f"{before} can't run with it. Its results and those of {first} with the edit"
    if verdict.agrees:
        words = f"{sides} agree over the whole run{', rounding aside' * verdict.differs}."
    elif verdict.differs:
        words = f"{sides} differ, in {quoted(verdict.difference.metric)}."
    elif tested.runs_before:
        words = f"{sides} couldn't be compared."
    else:
        words = f"{before} can't run with it, so its effect couldn't be told from that of {first}."
    if untested := tested.since.untested:
        words += f" {listed(untested, 6)} couldn't be tested, and may need it too."
    return words


def _summary(edits: tuple[ScriptEdit, ...], script: EditedScript) -> str:
    count, it = f"{len(edits)} edit{'s' * (len(edits) > 1)}", "it" if len(edits) == 1 else "them"
    changing, unknown = (sum(e.keeps_results is value for e in edits) for value in (False, None))
    words = f"Your script needs {count}, and {PATCH} has {it}."
    if all(one.since.last for one in script.edits):
        releases = listed(list(dict.fromkeys(edit.release for edit in edits)))
        words = f"Your script runs on both ends, but needs {count} on {releases}: see {PATCH}."
    if changing:
        words += f" {_some(changing, edits)} change{'s' * (changing == 1)} your results"
        first = next(one for one in script.edits if one.keeps_results is False)
        shifts = largest_shifts(first.verdict.difference.curves)
        words += f": {size.in_words(shifts[0])}." if shifts else "."
    if any(one.everywhere for one in script.edits):
        words += " Every other figure here is of the script with that edit."
    elif changing:
        words += " That may be the edit's doing alone, so its release isn't accused."
    if unknown:
        words += f" {_some(unknown, edits)} may change your results."
    if not (changing or unknown):
        words += " It keeps your results." if len(edits) == 1 else " They all keep your results."
    return words


def _some(count: int, edits: tuple[ScriptEdit, ...]) -> str:
    return "It" if len(edits) == 1 else f"{count} of them"


def _notes(script: EditedScript) -> Iterator[str]:
    yield "Each release ran with the edits that it needs. Your own files were not changed."
    yield "Only lines that ran were edited. Others may use the same names."
    if everywhere := [quoted(one.edit.old) for one in script.edits if one.everywhere]:
        yield (
            f"The edit of {listed(everywhere)} was made on every release, the good one too, so "
            "that its effect is charged to none. Your present script gives other results."
        )
