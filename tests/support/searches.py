"""`bisect` and `supported` on the fake machine. Its torches are 2.0.0, 2.1.0 and so on."""

from dataclasses import dataclass, field

from packaging.version import Version

from pinbump.bisect.bisection import Bisection
from pinbump.bisect.question import Choice, ask, basis_of
from pinbump.bisect.trials import Trials
from pinbump.model.results import SetupFailed
from pinbump.model.specs import Request
from pinbump.pipeline.scope import scope_of
from pinbump.supported.answer import support_of
from pinbump.supported.declared import Declared, Release
from pinbump.supported.search import RangeSearch
from support.fake_machine import FakeMachine


def minor(call):
    return Version(call.torch).minor


def fails_on(minors, message="broken", rate=1.0):
    """A fake test that fails on these torches, always or at this rate."""
    return lambda call: message if minor(call) in minors and call.random.random() < rate else None


class NoCompanions:
    def companions(self, cell):
        return ()


@dataclass
class Searcher(FakeMachine):
    unbuildable: dict = field(default_factory=dict)  # by minor version, whether it is the project's fault

    def build(self, spec, lock):
        version = Version(lock.versions["torch"])
        if version.minor in self.unbuildable:
            raise SetupFailed("cannot install", in_project=self.unbuildable[version.minor])
        return super().build(spec, lock)

    def _trials(self, basis, asked):
        context = self.context(scope_of(basis.matrix, Request()))
        return Trials(basis, context, NoCompanions(), asked)

    def bisect(self, last):
        question = ask(self.request(), "2.0.0", f"2.{last}.0", "")
        return Bisection(question, _choices(last), self._trials(question.basis, "bisect")).run()

    def supported(self, last, obstacles=(), patches=(), **options):
        choices = sorted([*_choices(last), *map(_choice, patches)], key=lambda choice: choice.version)
        releases = [Release(each, "no Python" if each.version.minor in obstacles else "") for each in choices]
        search = RangeSearch(releases, self._trials(basis_of(self.request()), "supported"), **options)
        search.run()
        return support_of(Declared(">=2.0", "pyproject.toml"), search)


def _choice(version):
    return Choice(Version(version), "release")


def _choices(last):
    return [_choice(f"2.{number}.0") for number in range(last + 1)]
