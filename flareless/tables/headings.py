"""Which column of a table is which, whatever its heading's case, punctuation or unit."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from flareless.errors import BadInput, UsageError

OTHER = "+"


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table: each name's spellings, best first, and those that must be there.

    Columns in `numeric` are only ever read as numbers, so a clean file's need not pass through text.
    With `others`, every further column is taken too, named OTHER and then its heading.
    """

    spellings: Mapping[str, Sequence[str]]
    required: Sequence[str]
    numeric: Collection[str] = ()
    chosen: Collection[str] = ()
    others: bool = False

    @functools.cached_property
    def _plain_spellings(self) -> dict[str, list[str]]:
        return {
            name: [_plain(spelling) for spelling in (spellings if name in self.chosen else (*spellings, name))]
            for name, spellings in self.spellings.items()
        }

    def place(self, header: Sequence[str]) -> dict[str, int]:
        placed = self.place_known(header)
        for at in sorted(set(range(len(header))) - set(placed.values())) if self.others else ():
            if (heading := header[at].strip()) and placed.setdefault(OTHER + heading, at) != at:
                raise BadInput(f"two columns are headed {heading!r}")
        return placed

    def place_known(self, header: Sequence[str]) -> dict[str, int]:
        positions = {_plain(cell): at for at, cell in reversed(list(enumerate(header)))}
        taken = {self._plain_spellings[name][0] for name in self.chosen}
        placed = {}
        for name, spellings in self._plain_spellings.items():
            for spelling in spellings:
                if spelling in positions and (name in self.chosen or spelling not in taken):
                    placed[name] = positions[spelling]
                    break
        return placed

    def empty(self) -> dict[str, list[str]]:
        """A table of no rows, for a reply that lists nothing and so names no column."""
        return {(*spellings, name)[0]: [] for name, spellings in self.spellings.items()}

    def lacking(self, placed: Collection[str]) -> BadInput:
        names = [name for name in self.required if name not in placed] or self.required
        wanted = (dict.fromkeys([*self.spellings[name][:3], *[name] * (name not in self.chosen)]) for name in names)
        return BadInput(f"no header names these columns: {'; '.join(map(' or '.join, wanted))}")

    def naming(self, headings: Mapping[str, str]) -> Layout:
        """This layout, with the headings that the user gives for some of its columns."""
        if unknown := [name for name in headings if name not in self.spellings]:
            raise UsageError(f"--column cannot name {unknown[0]!r}; the names are {', '.join(self.spellings)}")
        spellings = {**self.spellings, **{name: (heading,) for name, heading in headings.items()}}
        required = tuple(dict.fromkeys([*self.required, *headings]))
        return dataclasses.replace(self, spellings=spellings, required=required, chosen=tuple(headings))


@functools.lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|[^\w\0]|_", "", name.lower())
