"""Images, sound, tables and the like. Each takes its content when it is made.

Making one never raises for its content: as with any value, the trouble is reported when it is logged.
"""

import contextlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from .._base import UnloggableError, wandb_compat
from .._base.masking import mask_data, mask_data_in
from .._contract.limits import MIB, Limits
from .._contract.records import Blob, Media, MediaKind, OriginalValue
from . import codecs, config, pixels, values

Store = Callable[[bytes | Path, str], Blob]

_HELD_IN_MEMORY = 64 * MIB  # a larger file is read when it is logged
_MOST_BINS = 512


class _Item:
    """What all media share: their content, or the error that came of taking it."""

    _kind: MediaKind
    _content: bytes | Path = b""
    _extension = ""
    _error: UnloggableError | None = None
    caption: str | None = None

    @contextlib.contextmanager
    def _taking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # raised again inside log(), which counts it
            self._error = UnloggableError(str(error), getattr(error, "reason", "unloggable"))

    @property
    def is_valid(self) -> bool:
        return self._error is None

    def _take_file(self, path: Any) -> None:
        path = Path(path)
        self._content = path.read_bytes() if path.stat().st_size <= _HELD_IN_MEMORY else path.absolute()
        self._extension = path.suffix[1:].lower()

    def _store(self, store: Store, limits: Limits) -> Media:
        if self._error:
            raise UnloggableError(f"the {type(self).__name__}: {self._error}", self._error.reason)
        files, text = self._parts(store, limits)
        caption = (
            None if self.caption is None else mask_data(str(self.caption))[:1000].encode(errors="replace").decode()
        )
        return Media(self._kind, tuple(files), text, caption)

    def _parts(self, store: Store, limits: Limits) -> tuple[list[Blob], str | None]:
        return [store(self._content, f"{self._kind}.{self._extension}")], None


class Image(_Item):
    """From a PIL image, a NumPy array, a tensor, a matplotlib figure, a path or encoded bytes."""

    _kind = "image"

    def __init__(self, data_or_path: Any, caption: str | None = None, **unsupported: Any) -> None:
        wandb_compat.ignore("Image", unsupported)
        self.caption = caption
        data = data_or_path
        with self._taking():
            file = io.BytesIO()
            if isinstance(data, str | os.PathLike):
                file.write(Path(data).read_bytes())
            elif isinstance(data, bytes):
                file.write(data)
            elif isinstance(data, io.BytesIO):
                file.write(data.getvalue())
            elif hasattr(data, "savefig") or hasattr(data, "figure"):
                (data if hasattr(data, "savefig") else data.figure).savefig(file, format="png")
            elif hasattr(data, "getbands"):
                pixels.of_pillow(data).save(file, "PNG")
            else:
                file.write(codecs.png(data))
            self._content = file.getvalue()
            self._extension = codecs.image_extension(self._content)


class Audio(_Item):
    """From a path, WAV bytes, or samples with their rate: floats from -1 to 1, or integers that span their type."""

    _kind = "audio"

    def __init__(self, data_or_path: Any, sample_rate: int | None = None, caption: str | None = None) -> None:
        self.caption = caption
        with self._taking():
            if isinstance(data_or_path, str | os.PathLike):
                self._take_file(data_or_path)
            elif isinstance(data_or_path, bytes) and data_or_path.startswith(b"RIFF"):
                self._content = data_or_path
                self._extension = "wav"
            else:
                self._content = codecs.wav(data_or_path, sample_rate)
                self._extension = "wav"


class Video(_Item):
    """From a path, from a binary file with its `format`, or from an array of frames, which becomes a GIF."""

    _kind = "video"

    def __init__(
        self, data_or_path: Any, caption: str | None = None, fps: float = 4, format: str | None = None
    ) -> None:
        self.caption = caption
        with self._taking():
            if isinstance(data_or_path, str | os.PathLike):
                self._take_file(data_or_path)
            elif isinstance(data_or_path, io.BytesIO):
                self._content = data_or_path.getvalue()
                self._extension = format or "gif"
            else:
                self._content = codecs.gif(data_or_path, fps)
                self._extension = "gif"
            if self._extension not in ("gif", "mp4", "webm", "ogg"):
                raise UnloggableError(f"the vendors play gif, mp4, webm and ogg, not {self._extension!r}")


class Html(_Item):
    """From markup, a Path or an open file."""

    _kind = "html"
    _extension = "html"

    def __init__(self, data: Any, **unsupported: Any) -> None:
        wandb_compat.ignore("Html", unsupported)
        with self._taking():
            content: Any = data
            if isinstance(data, Path):
                content = data.read_bytes()
            elif hasattr(data, "read"):
                content = data.read()
            self._content = content if isinstance(content, bytes) else mask_data(content).encode(errors="replace")


class Text(_Item):
    """A sample of text. Unlike a plain string, every rank's is kept."""

    _kind = "text"

    def __init__(self, text: str) -> None:
        self._text = str(text)

    def _parts(self, store: Store, limits: Limits) -> tuple[list[Blob], str | None]:
        return [], mask_data(str(values.to_value(self._text, limits)))


class Histogram(_Item):
    """Of values, or from the (counts, edges) of numpy.histogram."""

    _kind = "histogram"

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        with self._taking():
            counts, edges = codecs.histogram(sequence, num_bins) if np_histogram is None else np_histogram
            if not 0 < len(counts) <= _MOST_BINS or len(edges) != len(counts) + 1:
                raise UnloggableError(f"it needs 1 to {_MOST_BINS} counts, and one more edge than counts")
            self._text = json.dumps([list(map(float, counts)), list(map(float, edges))], allow_nan=False)

    def _parts(self, store: Store, limits: Limits) -> tuple[list[Blob], str | None]:
        return [], self._text


class Table(_Item):
    """Rows under named columns, or a pandas DataFrame. A cell may hold an Image, or a list of them."""

    _kind = "table"

    def __init__(
        self,
        columns: Iterable[Any] | None = None,
        data: Iterable[Sequence[Any]] | None = None,
        rows: Iterable[Sequence[Any]] | None = None,
        dataframe: Any = None,
        **unsupported: Any,
    ) -> None:
        wandb_compat.ignore("Table", unsupported)
        self.columns: list[str] = []
        self.data: list[list[Any]] = []
        self._labels = 0
        with self._taking():
            source: Any = next((given for given in (dataframe, data, rows) if given is not None), [])
            if hasattr(source, "to_frame"):
                source = source.to_frame()
            if hasattr(source, "itertuples"):
                labelled = _with_row_labels(source)
                self._labels = len(labelled.columns) - len(source.columns)
                columns = labelled.columns
                source = labelled.itertuples(index=False)
            elif (source := list(source)) and isinstance(source[0], Mapping):
                columns = list({key: None for row in source for key in row} if columns is None else columns)
                source = [[row.get(column) for column in columns] for row in source]
            self.data = [list(row) for row in source]
            self.columns = list(map(str, range(len(self.data[0]) if self.data else 0) if columns is None else columns))

    def add_data(self, *cells: Any) -> None:
        lacks_labels = len(cells) + self._labels == len(self.columns)
        blanks = [None] * self._labels if lacks_labels else []
        self.data.append([*blanks, *cells])

    def _parts(self, store: Store, limits: Limits) -> tuple[list[Blob], str | None]:
        images: list[Blob] = []

        def plain(cell: Any) -> Any:
            if isinstance(cell, list | tuple) and cell and isinstance(cell[0], Image):
                return list(map(plain, cell))
            if hasattr(type(cell), "getbands") or hasattr(cell, "savefig"):
                cell = Image(cell)
            if isinstance(cell, Image):
                images.extend(stored(cell, store, limits).files)
                return {"_image": len(images)}
            return mask_data_in(config.to_setting(cell, limits))

        if bad := [number for number, row in enumerate(self.data) if len(row) != len(self.columns)]:
            raise UnloggableError(f"row {bad[0]} of the Table does not have {len(self.columns)} cells")
        content = json.dumps({"columns": self.columns, "data": [list(map(plain, row)) for row in self.data]})
        return [store(content.encode(), "table.json"), *images], None


class File(_Item):
    """One that a tracker's SDK has written already."""

    def __init__(self, kind: MediaKind, content: Path | bytes, caption: str | None = None, extension: str = "") -> None:
        self._kind = kind
        self._content = content
        self.caption = caption
        self._extension = content.suffix[1:].lower() if isinstance(content, Path) else extension


class WithOriginal(_Item):
    """An item, and the value that an intercepted tracker's SDK made of it."""

    def __init__(self, item: _Item, text: str, files: Mapping[str, Path]) -> None:
        self._item = item
        self._text = text
        self._files = files

    def _store(self, store: Store, limits: Limits) -> Media:
        files = {path: store(path, name) for name, path in self._files.items()}

        def store_once(content: bytes | Path, name: str) -> Blob:
            known = files.get(content) if isinstance(content, Path) else None
            return structs.replace(known, name=name) if known else store(content, name)

        original = OriginalValue(self._text, tuple(files.values()))
        return structs.replace(stored(self._item, store_once, limits), original=original)


def stored(item: _Item, store: Store, limits: Limits) -> Media:
    """Put an item's files in the spool. It is no method of the item, whose names are the user's."""
    return item._store(store, limits)  # noqa: SLF001


def _with_row_labels(frame: Any) -> Any:
    """Labels become the first columns, unless they only count the rows or are columns already."""
    names = list(frame.index.names)
    if names == [None] and list(frame.index) == list(range(len(frame))):
        return frame
    columns = set(frame.columns)
    if columns.issuperset(names) and all(frame.index.get_level_values(n).tolist() == frame[n].tolist() for n in names):
        return frame
    return frame.rename_axis([f"{name} (index)" if name in columns else name for name in names]).reset_index()


def items_of(value: Any) -> list[_Item]:
    """The media that a logged value stands for; none if it is not media."""
    items = []
    given = value if type(value) in (list, tuple) else [value]
    for each in given:
        if isinstance(each, _Item):
            items.append(each)
        elif hasattr(type(each), "getbands") or hasattr(each, "savefig"):
            items.append(Image(each))
        elif hasattr(type(each), "itertuples"):
            items.append(Table(dataframe=each))
        else:
            return []
    return items
