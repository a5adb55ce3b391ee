"""Testing as few releases of a range as tell where the project passes: both ends, then bisect's search."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pinbump.bisect.answer import Answer, Tried, answer_of, tried_of
from pinbump.bisect.repeats import Confirmation, WheelSample, causes_by_case, confirm
from pinbump.bisect.search import MOST_BREAKS, Seen, neighbours, next_between
from pinbump.bisect.symptoms import Case, Judgement, Symptom, blurred, passed_cases
from pinbump.bisect.trials import Trials, Visit
from pinbump.matrix.axes import exact_version
from pinbump.supported import failures
from pinbump.supported.declared import Release
from pinbump.supported.failures import VersionResult
from pinbump.util.text import count
from pinbump.wheels.targets import WheelTarget

_MOST_TRIES_AT_AN_END = 3  # an outage would otherwise have every release tried


class RangeSearch:
    """Releases are known by their places in `releases`, oldest first."""

    def __init__(self, releases: Sequence[Release], trials: Trials, *, every_minor: bool = False) -> None:
        self.releases, self._trials, self._every_minor = releases, trials, every_minor
        self.results: dict[int, VersionResult] = {}
        self._testable = [place for place, release in enumerate(releases) if not release.obstacle]
        self._varying: set[Case] = set()

    def run(self) -> None:
        first, last = self.releases[0].choice, self.releases[-1].choice
        self._trials.progress.say(
            f"Testing torch {first.version} to {last.version}, "
            f"among {count(len(self.releases), 'release')} on {first.channel}"
        )
        while (place := self._next_place()) is not None:
            with self._trials.visit(self.releases[place].choice) as visit:
                self.results[place] = self._examine(visit)
            self._trials.progress.say(f"Step {len(self.results)}: tested torch {visit.cell.pin.torch}")
        self._trials.record.discard()

    def judgements(self) -> dict[int, Judgement]:
        """A later release can change an earlier one's, by passing a test that seemed to fail everywhere."""
        judgements = {}
        never_built = not any(tested.result.installed for tested in self.results.values())
        for place, symptoms in self._standing().items():
            tested = self.results[place]
            if never_built:
                judgements[place] = Judgement(skipped=tested.judgement.reason)
            elif symptoms:
                judgements[place] = Judgement(symptoms)
            else:
                why = tested.judgement.skipped or tested.doubt or failures.blind_spot(tested.result)
                judgements[place] = Judgement(skipped=why)
        return judgements

    def tried(self) -> dict[int, Tried]:
        tried = {}
        for place, judgement in sorted(self.judgements().items()):
            choice = self.releases[place].choice
            resumed = self._trials.was_recalled(choice)
            tried[place] = tried_of(choice, self.results[place].result, judgement, resumed=resumed)
        return tried

    def as_bisection(self) -> Answer:
        """The breaks at which a newer torch fails a project that passed on the one before."""
        answer = answer_of([str(release.choice.version) for release in self.releases], self.tried())
        breaks = [found for found in answer.breaks if answer.step(found.last_good).outcome == "good"]
        return replace(answer, breaks=tuple(breaks), place=str(WheelTarget.of(self._trials.basis.template)))

    def _examine(self, visit: Visit) -> VersionResult:
        first = WheelSample(visit, self._trials.basis.selection, failures.all_failures)
        first.fill(1)
        result, judgement = visit.result, first.judgements[0]
        familiar = {symptom for each in self.results.values() for symptom in each.judgement.symptoms}
        unfamiliar = frozenset(
            each for each in judgement.symptoms if not blurred([each], self._varying) <= familiar
        )
        unsteady: set[Case] = set()
        doubt = ""
        if unfamiliar and visit.repeats:
            # One test for each cause is enough, if those fail every time.
            ordered = sorted(unfamiliar, key=lambda each: each.label)
            one_each = frozenset({(each.suite, each.cause): each for each in ordered}.values())
            confirmed = confirm(first, one_each, result)
            if confirmed.unsteady and one_each != unfamiliar:
                confirmed = confirm(first, unfamiliar, result)
            self._varying |= confirmed.varying
            unsteady = {symptom.case for symptom in confirmed.unsteady}
            doubt = _doubt(confirmed, judgement)
            result = failures.as_flaky(result, unsteady)
        steady = blurred([each for each in judgement.symptoms if each.case not in unsteady], self._varying)
        return VersionResult(result, replace(judgement, symptoms=steady), passed_cases(result), doubt)

    def _standing(self) -> dict[int, frozenset[Symptom]]:
        return dict(zip(self.results, failures.standing(list(self.results.values())), strict=True))

    def _seen(self) -> dict[int, frozenset[Symptom] | None]:
        seen: dict[int, frozenset[Symptom] | None] = {}
        for place, release in enumerate(self.releases):
            if release.obstacle:
                seen[place] = None
        for place, symptoms in self._standing().items():
            is_unknown = self.results[place].judgement.skipped and not symptoms
            seen[place] = None if is_unknown else symptoms
        return seen

    def _next_place(self) -> int | None:
        for place in self._wanted():
            if place is not None and place not in self.results:
                return place
        return None

    def _wanted(self) -> Iterator[int | None]:
        """The places that are worth trying, the most urgent first."""
        seen = self._seen()
        # The newest comes first, so that the older ones keep its versions of the other packages.
        for row in (self._testable[::-1], self._testable):
            for place in row[:_MOST_TRIES_AT_AN_END]:
                yield place
                if seen[place] is not None:
                    break
        if self._every_minor:
            yield from self._newest_of_each_minor()
        yield from self._releases_that_may_pass(seen)
        changes = [(low, high) for low, high, old, new in neighbours(seen) if bool(old) != bool(new)]
        yield next_between(seen, changes)

    def _newest_of_each_minor(self) -> list[int]:
        newest = {}
        for place in self._testable:
            version = self.releases[place].choice.version
            newest[version.major, version.minor] = place
        return list(newest.values())

    def _releases_that_may_pass(self, seen: Seen) -> Iterator[int | None]:
        """Where something may pass that has failed on every release so far."""
        judged = [place for place, symptoms in seen.items() if symptoms is not None]
        everywhere = failures.failing_everywhere([self.results[place] for place in judged])
        if everywhere and len(judged) == 2:
            yield self._place_of_baseline(min(judged), max(judged))
            yield next_between(seen, [(min(judged), max(judged))])
        if all(seen[place] for place in judged):
            yield _between_causes(seen)
        causes = {place: causes_by_case(self.results[place].judgement.symptoms) for place in judged}
        for case in sorted(everywhere - self._varying, key=str)[:MOST_BREAKS]:
            yield _between_causes({place: causes.get(place, {}).get(case) for place in seen})

    def _place_of_baseline(self, low: int, high: int) -> int | None:
        """The project is tested on that version, so a test that can pass at all passes there."""
        today = exact_version(self._trials.basis.template.pin.torch)
        for place in self._testable:
            if low < place < high and self.releases[place].choice.version == today:
                return place
        return None


def _between_causes(seen: Seen) -> int | None:
    """Between a release that fails for one cause and one that fails for another, some may pass."""
    pairs = [(low, high) for low, high, before, after in neighbours(seen) if before.isdisjoint(after)]
    return next_between(seen, pairs) if len(pairs) <= MOST_BREAKS else None


def _doubt(confirmed: Confirmation, first: Judgement) -> str:
    """A failure that never recurs is flaky, unless it is a crash. Any other may be torch's doing."""
    sample = confirmed.sample

    def doubt() -> str:
        recurred = {case for each in sample.judgements if each is not first for case in each.cases}
        for symptom in sorted(confirmed.unsteady, key=lambda each: each.label):
            if symptom.failure.crash or recurred & {symptom.case, (symptom.suite, None)}:
                return f"{symptom.label} fails only sometimes: {symptom.headline}"
        return ""

    sample.until(lambda: not confirmed.unsteady or doubt() or sample.rules_out_luck)
    return doubt()
