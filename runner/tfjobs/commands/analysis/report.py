"""`tfjobs report`: write report.html, one file that works offline."""

import time
from pathlib import Path

from ...launching.live.live_report import pause_after
from ...launching.reading import read_rows
from ...reporting.html.report import Live, write_report
from ...store.folder import ResultsFolder
from ...store.owner import locate_results
from ...store.space import explaining_a_full_disk
from ..output import say


def run(target: Path | None, out: Path | None) -> None:
    results = locate_results(target, out)
    with explaining_a_full_disk(results):
        if _is_being_launched(results):  # A page that is open must go on reloading.
            began, last = time.monotonic(), next(results.summaries(), None)
            name = last.name if last else results.path.name
            live = Live(name, lambda: pause_after(time.monotonic() - began))
            write_report(results, lambda: read_rows(results), live)
        if not _is_being_launched(results):  # It may have ended meanwhile.
            write_report(results, lambda: read_rows(results))
    say(str(results.report))


def _is_being_launched(results: ResultsFolder) -> bool:
    return results.stale.exists() and results.is_locked()
