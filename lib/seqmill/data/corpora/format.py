"""What a corpus format is: settings that name files, and a reader that turns them into items."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

import msgspec
from pydantic import Discriminator, Field, Tag

from seqmill.errors import UserError
from seqmill.files.lines import Encoding
from seqmill.files.records import OnBroken, refuse
from seqmill.settings import Positive, Proportion, Settings

T = TypeVar("T")
# The discriminator keeps an error from being reported once for each of the two forms.
OneOrMore = Annotated[
    Annotated[T, Tag("")] | Annotated[tuple[T, ...], Field(min_length=1), Tag("list")],
    Discriminator(lambda given: "list" if isinstance(given, list | tuple) else ""),
]


def as_tuple(given: T | tuple[T, ...] | None) -> tuple[T, ...]:
    return () if given is None else given if isinstance(given, tuple) else (given,)


class Item(msgspec.Struct, array_like=True, gc=False):
    """One unit of a corpus: a sentence pair, an utterance, a tree or a conversation."""

    per_batch: ClassVar[int] = 4096
    """How many items parsing holds in memory."""
    comes_as_file: ClassVar[bool] = False
    """Whether an input to `predict` is the path of a file, rather than a line of text."""
    unstored_default: ClassVar[bytes] = b""
    """The last field's default as JSON, if a later release added that field. It is not stored, as
    other bytes would change the split's digest, by which trained models are reused."""

    def key(self) -> str:
        """The text that identifies the item's input, to find test items that also occur in the
        training data."""
        raise NotImplementedError

    def split_key(self) -> str:
        """The text whose hash picks the item's split, when seqmill divides a corpus itself."""
        return self.key()

    def texts(self) -> dict[str, str]:
        """The item's text by side, to learn subwords and language models from."""
        raise NotImplementedError

    def text_of(self, side: str) -> str:
        """One side's text, or nothing. It may be a side that `texts` leaves out."""
        return self.texts().get(side, "")

    def shown(self) -> dict[str, str]:
        """The input and the reference, as a report shows them beside a model's output."""
        return self.texts()

    def as_json(self) -> dict[str, Any]:
        """The item with named fields, as users' steps read it. These names are public."""
        return msgspec.structs.asdict(self)

    def export_file(self) -> tuple[str, bytes] | None:
        """The suffix and content of the file that belongs to the item, if it has one."""
        return None

    @classmethod
    def from_input(cls, given: Any) -> Self:
        """The item for something that a user hands to `predict`."""
        raise NotImplementedError

    @classmethod
    def make_distinct(cls, items: Sequence[Self], taken: Counter[str]) -> int:
        """Rename each item whose id is already `taken` in its split, and return how many there
        were."""
        return 0

    @classmethod
    def encode_lines(cls, items: Sequence[Self]) -> bytes:
        """The items as a parsed split holds them."""
        lines, default = msgspec.json.Encoder().encode_lines(items), cls.unstored_default
        return lines.replace(b",%b]\n" % default, b"]\n") if default else lines

    @classmethod
    def store(cls, items: Sequence[Self], folder: Path) -> None:
        """Before items are written to a split, move what is bulky to files in its folder."""

    @classmethod
    def restore(cls, items: Sequence[Self], folder: Path) -> None:
        """Tell the items that were read from a split where those files are now."""


class Filters(Settings):
    """Reasons to drop items. They never apply to a dev or test set."""

    max_broken: Proportion = 0.01
    """The share of a training part's rows or utterances that may be unreadable. They are dropped,
    counted and listed in the log. More than that is an error."""

    def apply(self, items: Iterator[Any], dropped: Counter[str]) -> Iterator[Any]:
        """Yield the items to keep, and count the others by reason."""
        for item in items:
            if reason := self.reason_to_drop(item):
                dropped[reason] += 1
            else:
                yield item

    def reason_to_drop(self, item: Any) -> str | None:
        return None


@dataclass
class Workspace:
    """What a job provides to a reader: a scratch folder, processes, and ways to report."""

    scratch: Path | None = None
    """A folder for temporary files. By default, the system's."""
    processes: int = 1
    advance: Callable[[float, int], None] = lambda fraction, lines: None
    """Reports progress, given the fraction of the part's files and the number of lines read."""
    tallies: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Counts to report. Each is written beside the split's items, as `<name>.tsv`."""
    on_broken: OnBroken = refuse
    """Called for each record that cannot be read. Unless it raises, reading goes on."""
    warnings: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each warning: how often it was given, and its first example."""
    downloaded: tuple[Path, ...] = ()
    """The files and folders that are hashed by their address, and not by what they list."""
    skipped: Counter[str] = field(default_factory=Counter)
    """The part's entries that are not items at all, by reason."""
    dropped: Counter[str] = field(default_factory=Counter)
    """The part's items that are filtered out or broken, by reason."""

    def warn(self, message: str, example: str, times: int = 1) -> None:
        """Warn of data that can be read but may not be what the user means.

        Both texts are stored with the split. So they must hold no path, and rewording one changes
        the split's digest.
        """
        count, first = self.warnings.get(message, (0, example))
        self.warnings[message] = (count + times, first)

    @contextmanager
    def one_record(self) -> Iterator[None]:
        """Treat a UserError in the block as one broken record."""
        try:
            yield
        except UserError as error:
            self.on_broken(error)


class Format(Settings):
    """One part of a split. Each format is a subclass, with its files as `File` fields."""

    item: ClassVar[type[Item]]
    version: ClassVar[int] = 1
    """Raise it when the same files and settings come to give other items."""

    filters: Filters = Filters()
    repeat: Positive = 1
    """How many times this part is repeated in the split."""

    @property
    def has_references(self) -> bool:
        """Whether outputs for this part can be scored. Planning asks, so it reads no file."""
        return True

    @property
    def has_translations(self) -> bool:
        """Whether its items are utterances with a translation."""
        return getattr(self, "translation_column", None) is not None

    @property
    def names_several_references(self) -> bool:
        return False

    @abstractmethod
    def read(self, skipped: Counter[str]) -> Iterator[Any]:
        """Stream the items in file order. Count in `skipped`, by reason, the entries that are not
        items at all, such as a message with no translation."""

    def read_in(self, workspace: Workspace) -> Iterator[Any]:
        """The same items as `read`, for a format that has a use for the workspace."""
        return self.read(workspace.skipped)


class TextFormat(Format):
    """A format that has text files, as all built-in ones do."""

    encoding: Encoding | None = None
    """The encoding of any text files that are not Unicode, such as `windows-1252`."""


class RecordFormat(TextFormat):
    """A part whose records can be read one by one, so that a broken one need not end it."""

    def read(self, skipped: Counter[str]) -> Iterator[Any]:
        return self.read_in(Workspace(skipped=skipped))

    @abstractmethod
    def read_in(self, workspace: Workspace) -> Iterator[Any]:
        """Like `read`, but calls `workspace.on_broken` for each record that cannot be read."""
