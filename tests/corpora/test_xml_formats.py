import pytest

from seqmill.data.corpora import FORMATS
from seqmill.errors import UserError
from seqmill.settings import checked, detach_files


@pytest.fixture
def read(write, skipped):
    def read_file(name, content, **keys):
        pairs = FORMATS[name](file=write("a.xml", content), **keys).read(skipped)
        return [(pair.source, *pair.references) for pair in pairs]

    return read_file


WMT = """<?xml version="1.0" encoding="utf-8"?>
<dataset id="tiny"><collection id="news">
<doc id="d1" origlang="en">
 <src lang="en"><p><seg id="1">Tea &amp; cake</seg></p><p><seg id="2">We
   left.</seg></p></src>
 <ref lang="de" translator="B"><p><seg id="2">Wir brachen auf.</seg></p></ref>
 <ref lang="de" translator="A"><p><seg id="1">Tee</seg><seg id="2">Wir gingen.</seg></p></ref>
 <hyp lang="de" system="X"><p><seg id="1">falsch</seg><seg id="2">falsch</seg></p></hyp>
</doc></collection>
<doc id="d2" testsuite="idioms"><src lang="en"><p><seg id="1">Break a leg.</seg></p></src></doc>
</dataset>"""


def test_wmt_xml_has_all_references_and_no_systems_output(read, skipped):
    first, second = ("Tea & cake", "Tee"), ("We left.", "Wir gingen.", "Wir brachen auf.")
    assert read("wmt-xml", WMT) == [first, second] and skipped == {"test suite": 1}
    assert read("wmt-xml", WMT, translators=["A"]) == [first, second[:2]]
    assert read("wmt-xml", WMT, references=False) == [first[:1], second[:1], ("Break a leg.",)]
    mixed = WMT.replace('"de" translator="B"', '"fr" translator="B"')
    assert read("wmt-xml", mixed, target_language="de") == [first, second[:2]]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (WMT, {"translators": ["C"]}, "translator `C`. Choose from: A, B"),
        (WMT.replace('"de" translator="B"', '"fr"'), {}, "`fr` and `de`.*`target_language`"),
        (WMT.replace("<ref ", "<hyp ").replace("</ref", "</hyp"), {}, "`references: false`"),
        (WMT.replace('"1">Tee', '"3">Tee'), {}, "document `d1`.*segment 3 has no source"),
        (WMT[:-30], {}, "line 10: not well-formed"),
    ],
    ids=range(5),
)
def test_faults_in_wmt_xml(read, content, keys, message):
    with pytest.raises(UserError, match=message):
        read("wmt-xml", content, **keys)


XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="en-GB" target-language="de"><body><group>
<trans-unit id="1"><source>Close the <g id="1">lid</g><x ctype="lb"/>now</source>
 <target>Deckel<ph id="1">&lt;br/&gt;</ph>zu</target><note>No text.</note>
 <alt-trans><source>Shut it</source><target>Falsch</target></alt-trans></trans-unit>
<trans-unit id="2"><source>One. Two.</source>
 <seg-source><mrk mtype="seg" mid="1">One.</mrk> <mrk mtype="seg" mid="2">Two.</mrk></seg-source>
 <target><mrk mtype="seg" mid="2">Zwei.</mrk> <mrk mtype="seg" mid="1">Eins.</mrk></target>
</trans-unit></group>
<trans-unit id="3"><source>Open</source><target state="needs-translation">Open</target></trans-unit>
<group translate="no"><trans-unit id="4"><source>X</source><target>X</target></trans-unit></group>
</body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" srcLang="en" trgLang="de"
 xmlns="urn:oasis:names:tc:xliff:document:2.0" xmlns:mtc="urn:oasis:names:tc:xliff:matches:2.0">
<file id="f"><unit id="1">
 <mtc:matches><mtc:match><source>Shut it</source><target>Falsch</target></mtc:match></mtc:matches>
 <originalData><data id="d">&lt;br/&gt;</data></originalData>
 <segment><source>Close the <pc id="1">lid</pc><ph id="2" subType="xlf:lb"/>now</source>
 <target>Deckel<ph id="2" dataRef="d"/>zu</target></segment></unit>
<unit id="2"><segment><source>One.</source><target>Eins.</target></segment>
 <ignorable><source> </source></ignorable>
 <segment><source>Two.</source><target>Zwei.</target></segment>
 <segment><source>Open</source></segment></unit>
<unit id="4" translate="no"><segment><source>X</source><target>X</target></segment></unit>
</file></xliff>"""


@pytest.mark.parametrize("content", [XLIFF_1, XLIFF_2, XLIFF_1.encode("utf-16")], ids=range(3))
def test_both_versions_of_xliff_read_alike(read, skipped, content):
    expected = [("Close the lid now", "Deckel zu"), ("One.", "Eins."), ("Two.", "Zwei.")]
    assert read("xliff", content) == expected
    assert skipped == {"untranslated": 1, "not to be translated": 1}


def test_a_folder_of_xliff_must_agree_on_its_languages(write, read_pairs):
    write("jobs/de.xlf", XLIFF_1), write("jobs/notes.txt", "Notes")
    folder = write("jobs/fr.sdlxliff", XLIFF_2.replace('"de"', '"fr"')).parent
    assert len(read_pairs("xliff", file=folder, target_language="fr")) == 3
    with pytest.raises(UserError, match=r"`de` and `fr`\. Pick one with `target_language`"):
        read_pairs("xliff", file=folder)


def sgml(*texts):
    documents = (
        f'<doc docid="d" sysid="{n}"><seg id="1">{t}</seg></doc>' for n, t in enumerate(texts)
    )
    return f"<refset>{''.join(documents)}</refset>"


@pytest.mark.parametrize(
    ("name", "source", "targets"),
    [
        ("parallel-text", "a\n", ["x\n", "y\r\n\r\n"]),
        ("wmt-sgml", sgml("a"), [sgml("x"), sgml("y")]),
        ("wmt-sgml", sgml("a"), [sgml("x", "y")]),
    ],
    ids=range(3),
)
def test_several_files_of_references(write, skipped, name, source, targets):
    files = [write(f"ref{number}", text) for number, text in enumerate(targets)]
    [pair] = FORMATS[name](source=write("source", source), target=files).read(skipped)
    assert (pair.source, pair.target, pair.references) == ("a", "x", ("x", "y"))


def test_a_list_of_one_file_is_that_file_and_a_fault_is_reported_once():
    def part(target):
        return checked(FORMATS["parallel-text"], {"source": "s", "target": target})

    assert detach_files(part(["a"])) == detach_files(part("a"))
    with pytest.raises(UserError, match=r"^target.pth: unknown key. Did you mean `path`\?$"):
        part({"pth": "a"})
