import pytest

from seqmill.errors import UserError

MEMORY = """<?xml version="1.0" encoding="{encoding}"?>
<!DOCTYPE tmx SYSTEM "absent.dtd">
<tmx version="1.4"><header/><body>
<tu>
  <tuv xml:lang="DE"><prop type="x">no text</prop><seg>Grüne
      Türen &amp; mehr</seg></tuv>
  <tuv xml:lang="EN-GB"><seg><bpt i="1">&lt;b></bpt>Green<ept i="1">&lt;/b></ept> <hi>doors</hi>
  </seg></tuv>
</tu>
<tu><tuv xml:lang="en"><seg>Alone</seg></tuv><tuv xml:lang="fr"><seg>Seul</seg></tuv></tu>
<tu><tuv lang="en"><seg>Old\x0bstyle</seg></tuv><tuv lang="de_AT"><seg>Alt</seg></tuv></tu>
</body></tmx>
"""
PAIRS = [("Green doors", "Grüne Türen & mehr"), ("Old style", "Alt")]
CLEAN = MEMORY.format(encoding="UTF-8")


@pytest.fixture
def read(write, read_pairs):
    def read_memory(content, source="en", target="de"):
        file = write("a.tmx", content)
        return read_pairs("tmx", file=file, source_language=source, target_language=target)

    return read_memory


@pytest.mark.parametrize(
    ("declared", "actual"),
    [("UTF-8", "utf-8"), ("UTF-16", "utf-16"), ("ISO-8859-1", "latin-1"), ("UTF-16", "utf-8")],
)
def test_two_languages_are_taken_without_formatting_codes(read, skipped, declared, actual):
    assert read(MEMORY.format(encoding=declared).encode(actual)) == PAIRS
    assert skipped == {"not in both languages": 1}


def test_a_namespace_changes_nothing(read):
    assert read(CLEAN.replace("<tmx ", '<tmx xmlns="urn:tmx" ')) == PAIRS


def test_an_absent_language_lists_those_present(read):
    with pytest.raises(UserError, match="its languages: de, de-at, en, en-gb, fr"):
        read(CLEAN, target="es")


def test_two_varieties_of_a_language_need_a_choice(read):
    both = CLEAN.replace('<tuv lang="en">', '<tuv lang="de-CH"><seg>Ur</seg></tuv><tuv lang="en">')
    with pytest.raises(UserError, match="unit 3: `de` could be de-ch or de-at"):
        read(both)
    assert read(both, target="de-CH") == [("Old style", "Ur")]


@pytest.mark.parametrize(
    ("content", "line"),
    [(CLEAN.replace("&amp;", "&"), 6), (CLEAN.replace("</body></tmx>\n", ""), 12)],
    ids=["bare ampersand", "cut short"],
)
def test_broken_xml_names_the_line(read, content, line):
    with pytest.raises(UserError, match=rf"a\.tmx, line {line}: not well-formed"):
        read(content)


def test_an_external_entity_is_never_read(read, write):
    doctype = f'[<!ENTITY other SYSTEM "{write("other.txt", "private").as_uri()}">]'
    with pytest.raises(UserError, match="undefined entity"):
        read(CLEAN.replace('SYSTEM "absent.dtd"', doctype).replace("&amp;", "&other;"))


def test_the_limit_is_on_a_unit_and_not_on_the_file(read, monkeypatch):
    monkeypatch.setattr("seqmill.files.lines.BLOCK_BYTES", 100)
    monkeypatch.setattr("seqmill.files.xml_units.MAX_UNIT_CHARS", 500)
    assert read(CLEAN) == PAIRS
    with pytest.raises(UserError, match="limit of 500 characters"):
        read(CLEAN.replace("Alone", "x" * 1000))


@pytest.mark.parametrize(
    ("code", "between"),
    [
        ('<ph type="lb"/>', " "),
        ("<ph>&lt;BR /&gt;</ph>", " "),
        ("<ut>\\line </ut>", " "),
        ('<ph type="x-tab">{1}</ph>', " "),
        ('<ept i="1">&lt;/li&gt;</ept>', " "),
        ('<bpt i="1" type="bold">&lt;b&gt;</bpt>', ""),
        ("<ph>&lt;param/&gt;</ph>", ""),
    ],
)
def test_a_code_for_a_break_leaves_a_space(write, read_pairs, code, between):
    sides = "".join(f'<tuv xml:lang="{name}"><seg>a{code}b</seg></tuv>' for name in ("en", "de"))
    file = write("a.tmx", f"<tmx><body><tu>{sides}</tu></body></tmx>")
    pairs = read_pairs("tmx", file=file, source_language="en", target_language="de")
    assert pairs == [(f"a{between}b",) * 2]
