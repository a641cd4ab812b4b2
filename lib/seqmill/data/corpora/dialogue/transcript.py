"""`transcript`: text in which `> ` starts each turn, and an empty line ends a conversation."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from seqmill.data.corpora.dialogue.conversation import Conversation, DialogueFormat
from seqmill.errors import UserError
from seqmill.files.lines import read_lines
from seqmill.files.streams import list_files
from seqmill.settings import File

log = logging.getLogger(__name__)

# A file with no empty line is cut into conversations of this many turns, so that it can be split.
MOST_TURNS = 1000

_SUBREDDIT_HEADING = re.compile(r"/r/\S+")


class Transcript(DialogueFormat):
    """Transcripts as chatbot-rnn's parser writes them."""

    file: File
    """A file, or a folder of them."""

    def read(self, skipped: Counter[str]) -> Iterator[Conversation]:
        for path in list_files(self.file.local):
            is_empty = True
            for turns in self._runs_of_turns(path, skipped):
                is_empty = False
                yield from Conversation.of(turns, skipped)
            if is_empty:
                log.warning(f"{path} holds no turn")
                skipped["empty file"] += 1

    def _runs_of_turns(self, path: Path, skipped: Counter[str]) -> Iterator[list[str]]:
        turns: list[str] = []
        for number, written in enumerate(read_lines(path, self.encoding), 1):
            line = written.lstrip("\ufeff").strip()  # Joined files keep their byte order marks.
            if line.startswith(">"):
                turns.append(line[1:])
            elif _SUBREDDIT_HEADING.fullmatch(line):
                skipped["subreddit heading"] += 1
            elif line:
                raise UserError(
                    f"{path}, line {number}: it is not empty, and does not start with `> `. Put "
                    "each turn on one such line, and an empty line after each conversation."
                )
            if turns and (not line or len(turns) == MOST_TURNS):
                yield turns
                turns = []
        if turns:
            yield turns
