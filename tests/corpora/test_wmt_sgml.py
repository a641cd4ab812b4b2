import pytest

from seqmill.errors import UserError

SOURCE = """<srcset setid="t" srclang="en">
<doc docid="one" genre="news">
<p>
<seg id="1">R&D at AT&amp;T: 1 < 2, see a?b&copy=1</seg>
<seg id="2"> a wrapped
  line </seg>
</p>
</doc>
<doc docid="two"><seg id="1"></seg></doc>
</srcset>
"""
TARGET = """<refset>
<DOC sysid='ref' docid='two'><SEG id=1>drei</SEG></DOC>
<DOC sysid='ref' docid='one'><SEG id=1>&quot;eins&#8220;</SEG><SEG id=2/></DOC>
</refset>
"""


def test_segments_are_matched_by_id_and_keep_their_bare_signs(write, read_pairs):
    assert read_pairs("wmt-sgml", source=write("s", SOURCE), target=write("t", TARGET)) == [
        ("R&D at AT&T: 1 < 2, see a?b&copy=1", '"eins“'),
        ("a wrapped line", ""),
        ("", "drei"),
    ]


def test_a_segment_without_a_partner_is_named(write, read_pairs):
    target = write("t", TARGET.replace("<SEG id=2/>", ""))
    message = "has 3 segments.*has 2; segment 2 of document `one` is missing from the target"
    with pytest.raises(UserError, match=message):
        read_pairs("wmt-sgml", source=write("s", SOURCE), target=target)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SOURCE.replace("=1</seg>", "=1"), "line 4: segment 1 .* has no `</seg>`"),
        (SOURCE.replace('<seg id="2">', ""), "line 6: `</seg>` has no `<seg>`"),
        (SOURCE[: SOURCE.index("</p>")], "line 2: .*cut short"),
        (SOURCE + SOURCE, "line 14: segment 1 of document `one` appears twice"),
        ("plain text\n", "`format: parallel-text`"),
    ],
    ids=["unclosed", "unopened", "cut short", "two sets", "not sgml"],
)
def test_a_broken_file_names_the_line(write, read_pairs, content, message):
    with pytest.raises(UserError, match=message):
        read_pairs("wmt-sgml", source=write("s", content))
