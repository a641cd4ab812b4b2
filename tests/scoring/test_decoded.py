"""A model may write any character, and each task still scores its output line by line."""

import pytest

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.scoring.decoded import read_outputs
from seqmill.scoring.dialogue import score_conversations
from seqmill.scoring.recognition import score_utterances
from seqmill.scoring.translation import score_pairs

OUTPUTS = ["a\x00\x01\x02 b\rc", "\x1b[1m d\u2028e\x85", ""]


@pytest.mark.parametrize(
    ("score", "item", "metric", "part", "expected"),
    [
        (score_conversations, Conversation(["hi", "you"]), "distinct_1", "value", 100),
        (score_pairs, Pair("x", "y"), "chrf", "value", 0),
        (score_utterances, Utterance("u", "y"), "wer", "deletions", 1),
    ],
)
def test_control_characters_end_no_line(tmp_path, score, item, metric, part, expected):
    (tmp_path / "hyp").write_bytes("".join(line + "\n" for line in OUTPUTS).encode())
    (tmp_path / "bits").write_text("1\n" * len(OUTPUTS), encoding="utf-8")
    assert read_outputs(tmp_path) == OUTPUTS
    assert score([item] * len(OUTPUTS), tmp_path, None, {}, tmp_path)[metric][part] == expected
