"""Options that several commands share."""

from typing import Annotated

from typer import Option

Store = Annotated[str | None, Option(envvar="FLARELESS_STORE", help="A folder, s3://… or cos://….", metavar="PATH")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Start = Annotated[str | None, Option(help="First time, inclusive, in UTC.", metavar="TIME")]
End = Annotated[str | None, Option(help="Last time, exclusive, in UTC.", metavar="TIME")]
Horizon = Annotated[float | None, Option(help="Hours within which a flare counts.")]
GoesClass = Annotated[str | None, Option(help="The least class that counts, such as C, M or M5.")]
Scale = Annotated[str | None, Option(help="GOES flux scale: operational or science. [default: the period's own]")]
RecipeName = Annotated[str | None, Option(help="The recipe, by name or hash, for families that have several.")]
Backend = Annotated[str | None, Option(help="localhost, aws, ibm or lithops.")]
LithopsConfig = Annotated[
    str | None, Option(help="With --backend lithops: your Lithops configuration.", metavar="FILE")
]
Uncapped = Annotated[bool, Option("--uncapped", help="With --backend lithops: accept that no dollar cap can hold.")]
Budget = Annotated[float | None, Option(help="The most that a run may spend. localhost rehearses it.", metavar="USD")]
Workers = Annotated[int | None, Option(help="Functions at once. [default: one per core, or the cloud's quota]")]
