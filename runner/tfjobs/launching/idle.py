"""The answer of a launch that had nothing to do, for the next one that finds everything the same.

With thousands of trials, even reading the index and planning take seconds. The answer is cached
under all that a plan and a summary depend on, so it is given again only where they would be equal.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..core.digest import digest
from ..planning.plan import Plan
from ..results.cache import Cache, folder_stamps
from ..results.dataset import has_tables_for
from ..results.folder import ResultsFolder
from ..results.index import stamp_of_all
from ..results.records import checksum
from ..results.rows import Row
from ..results.state_key import SHARED_RECORDS
from ..results.summary import LaunchSummary
from ..reuse.judge import RunJudge
from ..store.objects import id_of
from ..store.serialization import to_plain
from .batch import Batch
from .environment import withheld_variables
from .history import judge_for

_NAME = "idle"


@dataclass(frozen=True)
class Answer:
    """The rest of the answer is the last summary, the tables and the report's findings."""

    outlook: str
    state_key: str
    trials_stamp: str
    valid_from: float
    valid_until: float
    externals: list[str]  # The ids of the records of files that are not in the project's copy.
    externals_state: str


class IdleLaunch:
    """It is made before the launch changes anything. `settings` are its flags and the like."""

    def __init__(self, batch: Batch, results: ResultsFolder, settings: object) -> None:
        self._batch, self._results, self._settings = batch, results, settings
        self._at_the_start = self._circumstances()

    def recall(self, last: LaunchSummary) -> Answer | None:
        """Returns the answer of the launch with this summary, if it still holds."""
        results = self._results
        answer = Cache(results).load(_NAME, Answer, self._key(last))
        if (
            answer
            and answer.valid_from <= time.time() <= answer.valid_until
            and not (results.stale.exists() or results.scratch.exists())
            and has_tables_for(results, answer.state_key)
            and answer.trials_stamp == stamp_of_all(results)
            and (not answer.externals or answer.externals_state == self._state_of(answer.externals))
        ):
            return answer
        return None

    def _state_of(self, externals: list[str]) -> str:
        return judge_for(self._batch, self._results, {}).surroundings.state_of(externals)

    def answer_of(
        self,
        plan: Plan,
        rows: Sequence[Row],
        state_key: str | None,
        trials_stamp: str | None,
        judge: RunJudge,
    ) -> Answer | None:
        """Returns the answer of the launch, if it has done nothing and changed nothing."""
        jobs = {name: planned.job for name, planned in self._batch.jobs.items()}
        if (
            not (state_key and trials_stamp)
            or plan.jobs_with_work
            # What an interrupted launch read from the network counts only until one has finished.
            or judge.surroundings.has_spared_a_run
            or not all(row.status.is_done for row in rows)
            # A pipeline's plan also depends on the files that its trials have made.
            or any(job.upstream or job.dependents for job in jobs.values())
            or self._circumstances() != self._at_the_start
        ):
            return None
        ages = {name: job.max_age for name, job in jobs.items() if job.max_age is not None}
        expiries = (
            row.execution.outcomes[-1].finished_at + ages[row.trial.job]
            for row in rows
            if row.execution and row.trial.job in ages
        )
        until = min(expiries, default=math.inf)
        externals = judge.surroundings.consulted
        state = judge.surroundings.state_of(externals)
        return Answer(plan.outlook, state_key, trials_stamp, time.time(), until, externals, state)

    def remember(self, answer: Answer, summary: LaunchSummary) -> None:
        if summary.exit_status == 0:
            Cache(self._results).save(_NAME, answer, self._key(summary))

    def _key(self, last: LaunchSummary) -> str:
        # Checks that passed will pass again if their own results are the ones to compare with.
        return digest([self._at_the_start, to_plain(last)], length=64)

    def _circumstances(self) -> str:
        batch, results, plan = self._batch, self._results, None
        contents_id = id_of(batch.project.snapshot)
        baselines = [
            id_of(batch.baseline(name, planned.version.provenance_id, contents_id))
            for name, planned in batch.jobs.items()
        ]
        withheld = [sorted(withheld_variables(planned.job)) for planned in batch.jobs.values()]
        with suppress(OSError):
            plan = checksum(results.plan), results.plan_additions.exists()
        folders = (results.path / name for name in (*SHARED_RECORDS, "archive", "input-lists"))
        return digest(
            [
                [str(batch.manifest.path), batch.manifest.name, batch.jobs_text, batch.warnings],
                [baselines, withheld, batch.is_partial, ascii(self._settings)],
                [str(results.path), plan, folder_stamps(folders)],
            ],
            length=64,
        )
