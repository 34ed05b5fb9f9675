"""Which column of a table is which, whatever its heading's case, punctuation or unit."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from flareless.errors import BadInput, UsageError
from flareless.parameter_names import FORCES

OTHER = "+"
NO_COLUMN = "none"  # As in `--column noaa_ar=none`.

_ANY_TIME = ("time", "datetime")


def _moment(*words: str) -> tuple[str, ...]:
    forms = ["{}_time", "event_{}time", "{}_datetime", "{}", "flare_{}", "event_{}", "{}_utc", "{}_ut", "t_{}"]
    forms += ["time_{}", "flare_{}_time", "{}_time_utc", "{}_time_ut", "goes_{}_time"]
    return tuple(form.format(word) for form in forms for word in words)


def _numbered(*words: str) -> tuple[str, ...]:
    return tuple(word + ending for word in words for ending in ("", "_number", "_num", "_no", "_id"))


# The headings under which each column is recognised, best first. Its own name always is.
NAMES: Mapping[str, tuple[str, ...]] = {
    "harpnum": _numbered("harpnum", "harp", "sharp"),
    "noaa_ars": ("noaa_ars", "noaa_regions", "noaa_numbers", "noaa_active_regions"),
    "noaa_ar": (
        *_numbered("noaa_ar", "noaa_active_region", "active_region", "noaa_region"),
        *("ar_noaanum", "noaa_number", "ar_number", "region_number", "ar_noaa", "noaa"),
        # NOAA_NUM is not among them: JSOC's keyword of that name counts a HARP's regions.
        *_numbered("region", "ar", "reg"),
        *("noaa_no", "noaa_id", "derived_position"),
    ),
    "time": ("t_rec", "true_time", "time_tai", "time_utc", "timestamp", "datetime"),
    "date": ("event_date", "date", "start_date", "flare_date", "day"),
    "peak_date": ("peak_date", "max_date"),
    "start": _moment("start", "begin", "onset"),
    "peak": (*_moment("peak", "max", "maximum"), *_ANY_TIME),
    "end": _moment("end", "stop"),
    "goes_class": (
        *("goes_class", "fl_goescls", "flare_class", "max_class", "class_type", "xray_class", "event_goes"),
        *("particulars1", "label", "class", "goes", "magnitude", "importance", "cls"),
    ),
    "satellite": ("obs", "sat", "observatory", "xrsb_irrad_source"),
    "science_flux": ("xrsb_irrad", "xrsb_flux"),
    "reporter": ("frm_name",),
    "event_type": ("type",),
    "preference": ("status_text",),
    "quality": ("quality", "quality_flag"),
    "tarpnum": ("tarpnum", "tarp"),
    "label": ("flarenumber",),
    # cgem.Lorentz gives sums over the whole box, which tell the future, and masked ones with this suffix.
    **{name: (f"{name}1",) for name in FORCES},
    "issue_time": ("issue_time", "issued", "time", "start_time"),
    "horizon_h": ("horizon_h", "horizon", "hours"),
    "probability": ("probability", "prob", "p"),
}

# A table is read without these columns, but to another effect. So a heading whose words resemble one stops the file.
_REGION = r"(?!.*\b(area|class|count|cls|type|prob\w*|lat\w*|lon\w*|size)\b).*(noaa|region|\bars?\b)"
_RESEMBLES = {
    "harpnum": ("HARP numbers", r".*\bs?harps?(num\w*|id|no)?\b"),
    "noaa_ar": ("NOAA region numbers", rf"(?!noaa num$){_REGION}"),
    "quality": ("QUALITY", r".*\bqual"),
    "obs_vr": ("OBS_VR", r".*\b(obs ?vr|vr|radial velocity)\b"),
    "peak": ("peak times", r"(?=.*\b(peak|max|pk))(?=.*(time|\butc?\b))"),
    "start": ("start times", r"(?=.*\b(start|begin|onset))(?=.*(time|\butc?\b))"),
}


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table: each name's headings, best first, and the names that must be there.

    `numeric` names the columns of measurements, whose decimal mark is one for the whole table. `chosen` are those
    that the user has named. With `others`, every further column is taken too, named OTHER and then its heading.
    """

    spellings: Mapping[str, Sequence[str]]
    required: Sequence[str]
    numeric: Collection[str] = ()
    chosen: Collection[str] = ()
    others: bool = False

    @classmethod
    def of(
        cls, required: Sequence[str], optional: Sequence[str] = (), numeric: Collection[str] = (), others: bool = False
    ) -> Layout:
        """The layout of these columns, under their headings in NAMES."""
        return cls({name: NAMES.get(name, ()) for name in (*required, *optional)}, required, numeric, others=others)

    def also(self, **headings: Sequence[str]) -> Layout:
        """This layout with further headings, which mean these columns in this kind of table only."""
        longer = {name: (*self.spellings.get(name, ()), name, *more) for name, more in headings.items()}
        return dataclasses.replace(self, spellings={**self.spellings, **longer})

    def naming(self, headings: Mapping[str, str]) -> Layout:
        """This layout, with the headings that the user gives for some of its columns."""
        for name in headings:
            if name not in self.spellings:
                raise UsageError(f"--column cannot name {name!r}; the names are {', '.join(self.spellings)}")
        named = {name: (heading,) for name, heading in headings.items() if heading.strip().lower() != NO_COLUMN}
        absent = headings.keys() - named.keys()
        for name in absent.intersection(self.required):
            raise UsageError(f"--column {name}={NO_COLUMN}: this kind of table cannot do without {name}")
        spellings = {name: own for name, own in {**self.spellings, **named}.items() if name not in absent}
        required = tuple(dict.fromkeys([*self.required, *named]))
        return dataclasses.replace(self, spellings=spellings, required=required, chosen=tuple(named))

    def is_measurement(self, name: str) -> bool:
        return name in self.numeric or name.startswith(OTHER)

    @functools.cached_property
    def _plain_spellings(self) -> dict[str, list[str]]:
        # A heading that the user gives to one column is no other's. But a start time also holds the date.
        taken = {plain(self.spellings[name][0]) for name in self.chosen if name != "date"}
        found = {}
        for name, spellings in self.spellings.items():
            if name in self.chosen:
                found[name] = [plain(spellings[0])]
            else:
                found[name] = [one for one in map(plain, (*spellings, name)) if one not in taken]
        return found

    def place_known(self, header: Sequence[str]) -> dict[str, int]:
        """Where in the header each of the layout's columns stands."""
        positions = {plain(cell): at for at, cell in reversed(list(enumerate(header)))}
        placed = {}
        for name, spellings in self._plain_spellings.items():
            found = [positions[spelling] for spelling in spellings if spelling in positions]
            if name in self.chosen and self.spellings[name][0] in header:
                placed[name] = header.index(self.spellings[name][0])  # Two headings may differ in their units alone.
            elif found:
                placed[name] = found[0]
        return placed

    def place(self, header: Sequence[str]) -> dict[str, int]:
        """As `place_known`, with any other columns, for a line that is known to be the header."""
        placed = self.place_known(header)
        if not all(name in placed for name in self.required):
            raise self.lacking(placed)
        self._refuse_twins(placed, header)
        unplaced = [at for at in range(len(header)) if at not in placed.values() and header[at].strip()]
        if not self.others:
            # A column headed "time" is the peak only for want of a better.
            sure = [name for name, at in placed.items() if name != "peak" or plain(header[at]) not in _ANY_TIME]
            self._refuse_lookalikes([*sure, *self.chosen], [header[at].strip() for at in unplaced])
            return placed
        for at in unplaced:
            if placed.setdefault(OTHER + header[at].strip(), at) != at:
                raise BadInput(f"two columns are headed {header[at].strip()!r}")
        return placed

    def _refuse_twins(self, placed: Mapping[str, int], header: Sequence[str]) -> None:
        counts = Counter(map(plain, header))
        for name, at in placed.items():
            matters = name in self.required or name in self.numeric or name in _RESEMBLES
            if matters and counts[plain(header[at])] > 1 and name not in self.chosen:
                twins = " and ".join(repr(cell) for cell in header if plain(cell) == plain(header[at]))
                raise BadInput(
                    f"two columns are headed alike, {twins}; rename one, or choose with --column {name}=HEADING"
                )

    def _refuse_lookalikes(self, placed: Collection[str], headings: Sequence[str]) -> None:
        for name, (what, pattern) in _RESEMBLES.items():
            if name in placed or name not in self.spellings or (name == "noaa_ar" and "noaa_ars" in placed):
                continue
            for heading in headings:
                if re.match(pattern, _words(heading)):
                    raise unrecognised(heading, name, what)

    def empty(self) -> dict[str, list[str]]:
        """A table of no rows, for a reply that lists nothing and so names no column."""
        return {(*spellings, name)[0]: [] for name, spellings in self.spellings.items()}

    def lacking(self, placed: Collection[str]) -> BadInput:
        wanted = []
        for name in [name for name in self.required if name not in placed] or self.required:
            usual = self.spellings[name] if name in self.chosen else [*self.spellings[name][:3], name]
            wanted.append(" or ".join(dict.fromkeys(usual)))
        return BadInput(f"no header names these columns: {'; '.join(wanted)}")


def given(column: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    """The headings of --column, by name."""
    texts = [column] if isinstance(column, str) else column
    pairs = column.items() if isinstance(column, Mapping) else [text.partition("=")[::2] for text in texts]
    if not all(heading.strip() for _, heading in pairs):
        raise UsageError("write --column as NAME=HEADING, such as peak=Tmax")
    return {name.strip().lower(): heading.strip() for name, heading in pairs}


def unrecognised(heading: str, name: str, what: str) -> BadInput:
    return BadInput(
        f"the column {heading!r} seems to hold {what}, but its heading is not recognised. "
        f"Give --column '{name}={heading}' if it does, or --column {name}={NO_COLUMN} if it does not"
    )


def unit_of(heading: str) -> str:
    """What a heading has in brackets.

    >>> unit_of("USFLUX [1e22 Mx]"), unit_of("USFLUX")
    ('1e22 Mx', '')
    """
    found = re.search(r"[(\[](.*)[)\]]", heading)
    return found[1].strip() if found else ""


@functools.lru_cache(1024)
def plain(heading: str) -> str:
    """A heading without its case, punctuation or unit."""
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|[^\w\0]|_", "", heading.lower())


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", heading)).lower()
