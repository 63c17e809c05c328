"""What a check follows tonight, and the night on which that is the baseline itself."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from lossbisect.candidates.index import Release
from lossbisect.commands.nightly.config import RELEASES
from lossbisect.commands.nightly.history import shown
from lossbisect.commands.options import Options
from lossbisect.commands.session import open_session
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.errors import SetupError, Untestable
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.end_reader import End, EndReader, Revision
from lossbisect.investigation.finding import finding
from lossbisect.investigation.spaces.commits import Commits
from lossbisect.investigation.spaces.releases import ReleaseRange
from lossbisect.investigation.stages.conclude import conclude
from lossbisect.result import Outcome


def newest_or_rerun(
    baseline: str, follow: str, options: Options, note: Callable[[str], None]
) -> str | Outcome:
    """The newest version, as `run` takes it. If there is none, a run of the baseline alone."""
    with open_session("nightly", options) as session:
        reader = session.reader
        old, catalog = (
            reader.read(baseline),
            replace(reader.catalog, note=lambda text: note(text or "")),
        )
        new = _release(catalog, follow, old) if follow in RELEASES else reader.read(f"git:{follow}")
        if _is_newer(reader, old, new):
            if isinstance(new, Release):
                return f"release:{new.version}"
            return f"git:{reader.commit_of(new)}"
        # The baseline is run as tonight's version would have been: as a release, or as a commit.
        old = old if isinstance(new, Release) else Revision(reader.commit_of(old))
        alone = _candidate(reader, old)
        session.runner.store.ignore_earlier()
        blocked = session.judge().obstacle(alone)
        if blocked and not blocked.out_of_runs:
            raise blocked.error()
        verdict = blocked.verdict if blocked else Verdict("same")
        found = finding(alone, alone, verdict, session.judge().experiment, None)
        message = f"There is nothing newer than {catalog.package} {shown(baseline)} to check. It "
        message += "wasn't run again." if blocked else "still runs."
        return session.report(conclude("agreement", [found]), (message, []))


def _candidate(reader: EndReader, end: End) -> Candidate:
    if isinstance(end, Release):
        return ReleaseRange(reader.catalog, end, end).planned().ends[0]
    commit = reader.commit_of(end)
    return Commits.around(reader.catalog, reader.repository(), commit).candidate(commit)


def _release(catalog: Catalog, follow: str, baseline: End) -> Release:
    if catalog.builder.sources.offline:
        catalog.note("uv is set to offline, so a newer release may have gone unseen.")
    # With a stored list to fall back on, an index that is down would pass for a quiet night.
    releases = catalog.chooser.index.releases(catalog.package, fresh=True)
    wanted = [
        release
        for release in releases
        if not release.yanked and (follow == "pre-releases" or not release.number.is_prerelease)
    ]
    if not wanted:
        raise SetupError(
            f"Every release of {catalog.package} is yanked or a pre-release.",
            'Follow "pre-releases" or a branch.',
        )
    ready = [one for one in wanted if not catalog.chooser.index.must_wait(catalog.package, one)]
    if not ready:
        raise SetupError(
            f"No release of {catalog.package} is known to be older than your waiting period.",
            "Exempt the package in uv's `exclude-newer-package`.",
        )
    if ready[-1] != wanted[-1]:
        catalog.note(f"{catalog.package} {wanted[-1].version} is still in your waiting period.")
    return _newest_for_this_python(catalog, ready, baseline)


def _newest_for_this_python(catalog: Catalog, releases: list[Release], baseline: End) -> Release:
    """Any other reason not to install is left for the search to report, as an error."""
    for release in reversed(releases):
        if isinstance(baseline, Release) and release.number <= baseline.number:
            return release
        try:
            catalog.chooser.for_release(catalog.package, release)
        except Untestable as error:
            if re.search(r"(?:depends on|requires) Python ?[<>=]", error.message):
                name = f"{catalog.package} {release.version}"
                catalog.note(f"{name} wasn't checked, because it needs another Python.")
                continue
        return release
    return releases[-1]


def _is_newer(reader: EndReader, old: End, new: End) -> bool:
    if isinstance(old, Release) and isinstance(new, Release):
        # The baseline may be a pre-release, or yanked since.
        return new.number > old.number
    return old != new and reader.commit_of(old) != reader.commit_of(new)
