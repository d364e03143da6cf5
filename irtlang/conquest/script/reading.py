"""A command file to a `Script`: the definitions are collected, and become steps in order."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from irtlang.conquest.script import assembly, names, options, paths, steps
from irtlang.conquest.script import values as v
from irtlang.conquest.script.assembly import Definition
from irtlang.conquest.script.context import Command, Context, Stop
from irtlang.conquest.script.definitions import READERS, argument
from irtlang.conquest.script.expansion import Expansion
from irtlang.conquest.script.requests import OUTPUTS, read_output
from irtlang.conquest.script.variables import Variables
from irtlang.grammar.diagnostics import Diagnostic, counted, refusal, refuse_any
from irtlang.spec.lists import MAX_ERRORS
from irtlang.spec.values import Word

_DIRECTORY = re.compile(r"""dir\w*\s*=(?=\s*"[^"]*"$|[^=]*$)""", re.IGNORECASE)
_OF_THE_FIT = {
    "constraints",
    "sconstraint",
    "respmiss",
    "key_default",
    "uniquepid",
    "scoresmax",
    "skipwtzero",
}
_OF_REPORTS = ("labels", "group")
_MANY = ("labels", "key", "recode", "score", "delete")


def read_script(path: str | os.PathLike[str]) -> steps.Script:
    """Reads a command file. Raises `Refusal` with the first mistakes, by file and line."""
    file = Path(os.path.expanduser(path))
    return _Session(file.parent).read(lambda expansion: expansion.run_file(file))


def parse_script(text: str, folder: Path = Path(), name: str = "script") -> steps.Script:
    """Like `read_script`. Messages call the text `name`, and files are found from `folder`."""
    return _Session(folder).read(lambda expansion: expansion.run_text(text, name))


def read_analysis(text: str, folder: Path) -> v.Analysis:
    """The analysis whose `text` and `folder` these are."""
    analyses = parse_script(text, folder, "saved analysis").analyses
    if len(analyses) != 1:
        raise refusal(
            "unreadable-file", "the saved analysis is damaged", hint="estimate and `put` it again"
        )
    return analyses[0]


class _Session:
    """What ConQuest would remember between statements."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.context = Context(folder)
        self.expansion = Expansion(self.context, self._obey)
        self.steps: list[steps.Step] = []
        self.made_from: dict[int, tuple[Definition, ...]] = {}  # for each `Estimate` step
        self.saved: dict[Path, int | None] = {}  # the `fitted` that `put` wrote to each file
        self.definitions: list[Definition] = []
        self._clear()

    def _clear(self) -> None:
        self.definitions = [each for each in self.definitions if each.name == "chdir"]
        self.fresh: list[Definition] = []  # those that no `estimate` has used
        self.has_fit = False
        self.fitted: int | None = None  # the fit's step; None if another script made the fit
        self.standing: list[steps.Export] = []
        self.unmet: list[steps.Export] = []
        self.failures = self.context.failures  # once there are more, definitions may be lost

    def read(self, run: Callable[[Expansion], None]) -> steps.Script:
        with suppress(Stop), self.context.collecting():
            run(self.expansion)
        refuse_any(_in_order(list(self.context.errors.values())[:MAX_ERRORS]))
        self._close()
        return steps.Script(
            tuple(self.steps),
            tuple(self.context.notices.values()),
            tuple(self.expansion.comments.values()),
            tuple(dict.fromkeys(self.expansion.sources)),
            self.expansion.quits,
        )

    def _obey(self, command: Command) -> None:
        if command.name not in _MANY:  # the others go through the definitions
            self.context.spend(len(self.definitions), command.span)
        argument_text = command.parts.get("")
        if (
            command.name == "set"
            and argument_text
            and (match := _DIRECTORY.match(argument_text.text))
        ):
            command = replace(command, name="chdir", parts={"": argument_text.part(match.end())})
        if command.name in READERS:
            self._define(command)
        elif command.name in OUTPUTS:
            self._output(command)
        else:
            handlers = {"estimate": self._estimate, "reset": self._reset, "chdir": self._chdir}
            handlers |= {"put": self._put, "get": self._get, "generate": self._generate}
            handlers[command.name](command)

    def _define(self, command: Command) -> None:
        value = READERS[command.name](command)
        if command.name == "import" and value is None:
            return
        new = Definition(command.name, value, command.whole.text, command.span)
        for old in [each for each in self.definitions if each.slot == new.slot] if new.slot else ():
            self.definitions.remove(old)
            if old in self.fresh:
                self.fresh.remove(old)
                message = f"this `{old.slot}` has no effect: line {new.span.line} replaces it"
                self.context.notice(message, old.span)
        self.definitions.append(new)
        self.fresh.append(new)

    def _estimate(self, command: Command) -> None:
        inherited = self.has_fit and self.fitted is None and self.context.failures == self.failures
        self.standing += self.unmet
        self.has_fit, self.fresh, self.unmet = True, [], []
        value = assembly.estimation(command)
        if inherited:
            hint = "write `reset;` and define the analysis in full"
            raise refusal(
                "unsupported",
                "what another script saved cannot be estimated again",
                command.span,
                hint,
            )
        if self.context.failures > self.failures:
            return
        definitions = (
            *self.definitions,
            Definition("estimate", value, command.whole.text, command.span),
        )
        analysis = assembly.assemble(definitions, self.folder, self.context)
        self.fitted = len(self.steps)
        self.made_from[self.fitted] = definitions
        self.steps.append(steps.Estimate(analysis, span=command.span))
        self.context.spend(100 * len(self.standing), command.span)
        title, settings = analysis.title, analysis.settings
        self.steps += [replace(x, title=title, settings=settings) for x in self.standing]

    def _output(self, command: Command) -> None:
        title, settings = assembly.title(self.definitions), assembly.settings(self.definitions)
        step = read_output(command, title, settings)
        if isinstance(step, steps.Export):
            self.standing = [x for x in self.standing if x.what != step.what]
            if not self.has_fit or any(map(_changes_the_fit, self.fresh)):
                self.unmet.append(step)
                return
        if step:
            self._need_fit(command)
            if isinstance(step, steps.Grouped):
                step = replace(step, groups=self._amend(step.groups or self._declared(step)))
            else:
                self._amend(())
            self.steps.append(step)

    def _declared(self, step: steps.Grouped) -> tuple[Word, ...]:
        """Without a `group=` of its own, only `descriptives` follows the `group` statement."""
        groups: tuple[Word, ...] = next(
            (x.value for x in self.definitions if x.name == "group"), ()
        )
        if groups and isinstance(step, steps.Itanal):
            message = (
                f"this is for all cases; `! group={groups[0].text}` adds a table for each group"
            )
            self.context.notice(message, step.span)
        return groups if isinstance(step, steps.Descriptives) else ()

    def _need_fit(self, command: Command) -> None:
        if not self.has_fit and self.context.failures == self.failures:
            hint = "put `estimate;` before it, with no `reset` between them"
            raise refusal(
                "incomplete", f"there are no estimates for `{command.name}` yet", command.span, hint
            )

    def _amend(self, groups: tuple[Word, ...]) -> tuple[Word, ...]:
        """Give the latest analysis the labels and groups that came after its `estimate`.

        They change no estimate, but are read with the data. Returns `groups` as declared.
        """
        if self.fitted is None:
            return groups
        step = self.steps[self.fitted]
        assert isinstance(step, steps.Estimate)
        late = [each for each in self.fresh if each.name in _OF_REPORTS]
        if any(map(_changes_the_fit, self.fresh)):
            late = []  # they belong to the next analysis
        variables = Variables.of(step.analysis.datafile, step.analysis.format)
        groups = tuple(map(variables.explicit, groups))
        named = (name for each in late if each.name == "group" for name in each.value)
        every = tuple(dict.fromkeys([*step.analysis.groups, *named, *groups]))
        if late or every != step.analysis.groups:
            *definitions, estimate = self.made_from[self.fitted]
            definitions += [each for each in late if each.name == "labels"]
            if every != step.analysis.groups:
                text = "group " + " ".join(f'"{name.text}"' for name in every)
                definitions.append(Definition("group", every, text, every[-1].span))
            self.made_from[self.fitted] = (*definitions, estimate)
            analysis = assembly.assemble(self.made_from[self.fitted], self.folder, self.context)
            self.steps[self.fitted] = replace(step, analysis=analysis)
        if late:
            self.fresh = [each for each in self.fresh if each.name not in _OF_REPORTS]
        return groups

    def _put(self, command: Command) -> None:
        options.read(command, steps.Put)
        file = command.output(".cqs" * assembly.settings(self.definitions).addextension)
        self._need_fit(command)
        self._amend(())
        self.saved[paths.to_write(file)] = self.fitted
        self.steps.append(steps.Put(file, span=command.span))

    def _get(self, command: Command) -> None:
        surviving = [
            x for x in self.fresh if x.name in ("set", "title") and not _changes_the_fit(x)
        ]
        adds = assembly.settings(self.definitions).addextension
        self._close()
        self._clear()
        self.has_fit = True
        file = command.input("", "<<")
        if paths.to_write(file) not in self.saved and not os.path.isfile(paths.located(file)):
            file = command.input("", "<<", extension=".cqs" * adds)
        self.fitted = self.saved.get(paths.to_write(file))
        restored = () if self.fitted is None else self.made_from[self.fitted][:-1]
        moves = [each for each in self.definitions if each not in restored]
        self.definitions = [*restored, *moves, *surviving]
        self.steps.append(steps.Get(file, span=command.span))

    def _generate(self, command: Command) -> None:
        asked = re.findall(r"(\w+)\s*=", command.parts["!"].text) if "!" in command.parts else []
        is_plain = all(names.meanings(x, "generate!")[0].name != names.ANY_OTHER for x in asked)
        if (
            not is_plain
            or command.parts.keys() - {"!"} != {">>"}
            or "," in command.parts[">>"].text
        ):
            why = "only `npersons`, `nitems` and one file are supported; see `irtlang simulate`"
            command.skip("generate", why)
            return
        chosen, _ = options.read(command, steps.Generate)
        seed = assembly.settings(self.definitions).seed, len(self.steps)
        self.steps.append(steps.Generate(command.output(""), seed, **chosen, span=command.span))
        message = "`generate` draws with irtlang's random numbers, so its data are not ConQuest's"
        self.context.notice(message, command.span)

    def _reset(self, command: Command) -> None:
        self._close()
        self._clear()
        if command.parts and argument(command):
            self.expansion.forget_tokens()

    def _chdir(self, command: Command) -> None:
        name = command.folder()
        if paths.is_foreign(inside := replace(name, text=name.text + "/*", folder=self.folder)):
            folder = paths.to_write(inside).parent
            message = f"the folder `{name.text}` is not here, so `{folder}` is used"
            self.context.notice(message, name.span)
        elif not os.path.isdir(folder := paths.to_write(name)):
            hint = "make it, or correct the name; it is found from the script's folder"
            raise refusal("unwritable-file", f"there is no folder `{name.text}`", name.span, hint)
        self.context.folder = Path(os.path.normpath(folder))
        self.definitions.append(Definition("chdir", None, command.whole.text, command.span))

    def _close(self) -> None:
        """Account for what still waits for an `estimate` that will not come."""
        if self.has_fit:
            self.steps += self.unmet
        for export in () if self.has_fit else self.unmet:
            self.context.notice("this `export` has no effect: no `estimate` follows", export.span)
        if idle := [x for x in self.fresh if _changes_the_fit(x) or x.name in _OF_REPORTS]:
            more = f" and {counted(len(idle) - 1, 'later definition')} have" if idle[1:] else " has"
            message = f"this `{idle[0].name}`{more} no effect: no `estimate` follows"
            self.context.notice(message, idle[0].span)


def _in_order(errors: list[Diagnostic]) -> list[Diagnostic]:
    files = [error.span and error.span.source for error in errors]
    return sorted(
        errors, key=lambda x: (files.index(x.span.source), x.span.start) if x.span else (0, 0)
    )


def _changes_the_fit(definition: Definition) -> bool:
    if definition.name == "set":
        return bool(_OF_THE_FIT.intersection(definition.value.spans))
    return definition.name not in ("title", *_OF_REPORTS)
