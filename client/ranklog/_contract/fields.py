"""The kinds of field that messages share, each with its bounds."""

from typing import Annotated

from msgspec import Meta

MOST_RANKS = 65_536

RunId = Annotated[str, Meta(min_length=1, max_length=128)]
WriterId = Annotated[str, Meta(pattern="^[0-9a-f]{16}$", max_length=16)]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
ShortText = Annotated[str, Meta(max_length=1024)]
Key = Annotated[str, Meta(max_length=16_384)]
Rank = Annotated[int, Meta(ge=0, lt=MOST_RANKS)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Step = Annotated[int, Meta(ge=-(2**62), le=2**62)]
Seconds = Annotated[float, Meta(ge=0, le=1e11)]
BACKEND_NAME = r"\A[a-z][a-z0-9_-]{0,31}\Z"  # it becomes a file name
BackendName = Annotated[str, Meta(pattern=BACKEND_NAME)]
