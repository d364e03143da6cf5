"""The variables that an analysis declares, and which of them a name means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from irtlang.conquest.script import lists, names
from irtlang.conquest.script.values import DataFile, Format, Levels, Where
from irtlang.grammar.diagnostics import refusal, suggestion
from irtlang.spec.values import Run, Word
from irtlang.text import folded


@dataclass(frozen=True, slots=True)
class Variables:
    """The declared variables. A CSV or SPSS file `is_open`: it may have other columns too."""

    spelled: dict[str, str]  # by folded name, in the order of declaration
    levels: dict[str, int | None]  # of the implicit variables
    is_open: bool

    @classmethod
    def of(cls, datafile: DataFile, layout: Format | None) -> Self:
        columns = [*datafile.keeps, datafile.pid]
        explicit = [field.name for field in layout.blocks[0].fields] if layout else columns
        texts = [name.text for name in explicit if isinstance(name, Word)]
        implicit = layout.implicit if layout else datafile.facets
        levels: dict[str, int | None] = {each.name.text: each.levels for each in implicit}
        if not implicit and "item" not in map(folded, texts):
            levels["item"] = None
        return cls({folded(name): name for name in [*texts, *levels]}, levels, layout is None)

    def declared(self, name: Word) -> Word | None:
        """The name as declared, if it is. `items` and `item` are one, unless both are there."""
        typed = folded(name.text)
        for each in (typed, typed.removesuffix("s"), typed + "s"):
            text = self.spelled.get(each)
            if text and (
                each == typed or text in self.levels or not self.is_open or each == "item"
            ):
                return replace(name, text=text)
        return None

    def find(self, name: Word) -> Word:
        """The name as declared, or as typed in an open file. Refuses an unknown one."""
        if declared := self.declared(name):
            return declared
        if self.is_open:
            return name
        hint = suggestion(name.text, list(self.spelled.values()), "variables")
        unknown = refusal("unknown-name", f"there is no variable `{name.text}`", name.span, hint)
        raise names.missing_semicolon(name) or unknown

    def explicit(self, name: Word) -> Word:
        if (variable := self.find(name)).text in self.levels:
            hint = "name a variable that has its own columns in the data"
            raise refusal(
                "invalid-value",
                f"`{variable.text}` describes responses, not cases",
                name.span,
                hint,
            )
        return variable

    def factor(self, name: Word) -> Word:
        if folded(name.text) in ("step", "steps") and folded(name.text) not in self.spelled:
            return replace(name, text="step")
        return self.find(name)

    def run(self, variable: Word | Run) -> list[Word | Run]:
        """The variables of a name or of `a to b`. In an open file a run stays as it is."""
        if isinstance(variable, Word):
            return [self.explicit(variable)]
        if self.is_open:
            return [variable]
        order = list(self.spelled.values())
        first, last = (order.index(self.explicit(x).text) for x in (variable.first, variable.last))
        if first > last:
            raise refusal(
                "invalid-value",
                "this run goes backwards",
                variable.span,
                "follow the order of `format`",
            )
        return [Word(name, span=variable.span) for name in order[first : last + 1]]

    def where(self, selection: Where) -> Where:
        """The selection with each variable once and as declared, and implicit levels as numbers."""
        merged: dict[str, Levels] = {}
        for each in selection:
            variable, levels = self.find(each.variable), each.levels
            if variable.text in self.levels:
                what, most = f"a level of `{variable.text}`", self.levels[variable.text]
                numbers = [lists.whole(x, what, most=most or lists.MAX_RANGE) for x in levels]
                levels = tuple(Word(str(n), span=x.span) for n, x in zip(numbers, levels))
            if earlier := merged.get(folded(variable.text)):
                levels = earlier.levels + levels
            merged[folded(variable.text)] = Levels(variable, lists.distinct(levels), span=each.span)
        return tuple(merged.values())
