"""Turning trials into measures, and holding those against thresholds or an earlier report."""

from collections.abc import Iterator, Mapping

from pydantic import BaseModel, computed_field

from .trial import Slot, Trial

MEASURES = ("selection", "arguments", "chains", "recovery")


class Score(BaseModel):
    passed: int = 0
    total: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share(self) -> float | None:
        return self.passed / self.total if self.total else None

    def __str__(self) -> str:
        return f"{self.passed} of {self.total}"


class Miss(BaseModel):
    case: str
    measure: str
    reason: str


class Report(BaseModel):
    model: str
    cases: int = 0
    labelled_by: list[str] = []
    tokens: int = 0
    measures: dict[str, Score]
    chains_by_length: dict[int, Score] = {}
    misses: list[Miss] = []

    def add(self, trial: Trial, stopped: str | None) -> None:
        """`stopped` is why the run did not end with the model's own answer."""
        case = trial.case
        self.cases += 1
        if case.labelled_by and case.labelled_by not in self.labelled_by:
            self.labelled_by.append(case.labelled_by)
        for measure, reason in _verdicts(trial, stopped):
            scores = [self.measures[measure]]
            if measure == "chains":
                scores.append(self.chains_by_length.setdefault(len(case.calls), Score()))
                self.chains_by_length = dict(sorted(self.chains_by_length.items()))
            for score in scores:
                score.total += 1
                score.passed += reason is None
            if reason:
                self.misses.append(Miss(case=case.name, measure=measure, reason=reason))

    def shortfalls(self, minimums: Mapping[str, float], baseline: "Report | None") -> Iterator[str]:
        """A measure that nothing counted towards meets no threshold."""
        for name, score in self.measures.items():
            share = score.share
            if name in minimums and (share is None or share < minimums[name]):
                yield f"{name} is {score}, which does not reach {minimums[name] * 100:g}%."
            before = baseline.measures.get(name) if baseline else None
            if before and before.share and (share or 0) < before.share:
                yield f"{name} is {score}, and was {before} in the baseline."


def _verdicts(trial: Trial, stopped: str | None) -> Iterator[tuple[str, str | None]]:
    """Each thing that the case counts towards, with the reason if it was missed."""
    slots, strays = trial.slots, trial.strays
    failure = next((n for n, slot in enumerate(slots, 1) if slot.expected.error), None)
    wrong = [stray.text for stray in strays if not stray.after_failure]
    wrong += [f"did not call {slot.expected.tool}" for slot in slots[:failure] if not slot.tried]
    yield "selection", wrong[0] if wrong else None if slots else stopped
    for slot in slots:
        if slot.tried:
            yield "arguments", slot.first_mistake and f"{slot.expected.tool}: {slot.first_mistake}"
    harmful = [stray for stray in strays if not stray.harmless]
    if failure is None:
        if len(slots) > 1:
            yield "chains", _unfinished(slots) or (harmful[0].text if harmful else stopped)
    elif slots[failure - 1].answered:
        late = [stray.text for stray in harmful if stray.after_failure]
        yield "recovery", _unfinished(slots[failure:]) or (late[0] if late else stopped)


def _unfinished(slots: list[Slot]) -> str | None:
    for slot in slots:
        if not slot.answered:
            return f"did not get through {slot.expected.tool}"
        if slot.mistake:
            return f"{slot.expected.tool}: {slot.mistake}"
    return None
