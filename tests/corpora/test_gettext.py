import gzip

import polib
import pytest

from seqmill.errors import UserError

HEADER = """msgid ""
msgstr ""
"Content-Type: text/plain; charset={charset}\\n"
"Language: {language}\\n"
"""
MESSAGES = r"""
#tight comment
msgctxt "menu"
msgid "Open \"it\""
msgstr "Öffne\n"
"  es"

msgid "file"
msgid_plural "files"
msgstr[0] "Datei"
msgstr[1] "Dateien"

#, fuzzy
msgid "Close"
msgstr "Nah"

msgid "New"
msgstr ""

#~ msgid "Old"
#~ msgstr "Alt"
"""
PAIRS = [('Open "it"', "Öffne es"), ("file", "Datei"), ("files", "Dateien")]


def catalogue(messages=MESSAGES, charset="UTF-8", language="de"):
    return (HEADER.format(charset=charset, language=language) + messages).encode(charset)


def compiled(charset="UTF-8"):
    text = catalogue(charset=charset).decode(charset).replace("#tight", "# tight")
    return polib.pofile(text, encoding=charset).to_binary()


@pytest.mark.parametrize("charset", ["UTF-8", "ISO-8859-1", "UTF-16"])
def test_only_finished_translations_are_pairs(write, read_pairs, skipped, charset):
    assert read_pairs("gettext", file=write("a.po", catalogue(charset=charset))) == PAIRS
    assert skipped == {"fuzzy": 1, "untranslated": 1, "obsolete": 1}


@pytest.mark.parametrize("charset", ["UTF-8", "ISO-8859-1"])
def test_a_compiled_catalogue_gives_the_same_pairs(write, read_pairs, charset):
    assert sorted(read_pairs("gettext", file=write("a.bin", compiled(charset)))) == sorted(PAIRS)


@pytest.mark.parametrize("kept", [20, -3, -len("Öffne\n  es\0".encode())])
def test_a_compiled_catalogue_cut_short_is_an_error(write, read_pairs, kept):
    with pytest.raises(UserError, match="cut short"):
        read_pairs("gettext", file=write("a.mo", compiled()[:kept]))


def test_a_line_separator_in_a_message_is_a_space(write, read_pairs):
    file = write("a.po", catalogue('msgid "a\u2028b"\nmsgstr "x"\n'))
    assert read_pairs("gettext", file=file) == [("a b", "x")]


def test_a_folder_is_read_once_and_in_order(write, read_pairs, tmp_path):
    write("de/a.po", catalogue())
    write("de/a.mo", compiled())
    write("de/a.pot", catalogue())
    write("de/deep/b.po.gz", gzip.compress(catalogue('msgid "b"\nmsgstr "y"\n', language="de_AT")))
    assert read_pairs("gettext", file=tmp_path) == [*PAIRS, ("b", "y")]


def test_mixed_languages_need_a_choice(write, read_pairs, skipped, tmp_path):
    write("de/a.po", catalogue())
    write("fr/a.po", catalogue('msgid "file"\nmsgstr "fichier"\n', language="fr"))
    with pytest.raises(UserError, match=r"mixes the languages.*`de`.*`fr`.*`language`"):
        read_pairs("gettext", file=tmp_path)
    skipped.clear()
    assert read_pairs("gettext", file=tmp_path, language="fr") == [("file", "fichier")]
    assert skipped == {"language de": 5}


def test_a_folder_without_catalogues_is_an_error(read_pairs, tmp_path):
    with pytest.raises(UserError, match=r"no `\.po` or `\.mo` files"):
        read_pairs("gettext", file=tmp_path)


def test_default_comments_replace_message_ids(write, read_pairs, skipped):
    messages = r"""
#. Default: "We&#8217;re \"here\""
msgid "label_here"
msgstr "Hier"

#. Default: ""
#. "two"
#. "  lines"
msgid "text"
msgstr "Zwei Zeilen"

msgid "label_bare"
msgstr "Nackt"

msgid "Add-ons"
msgstr "Erweiterungen"
"""
    file = write("a.po", catalogue(messages))
    assert read_pairs("gettext", file=file)[0] == ("label_here", "Hier")
    sources = [source for source, _ in read_pairs("gettext", file=file, default_comments=True)]
    assert sources == ['We’re "here"', "two lines", "Add-ons"]
    assert skipped == {"id without default text": 1}


@pytest.mark.parametrize("line", ['msgstr "cut sho', "stray words", 'msgstr "a "b" c"'])
def test_a_broken_catalogue_names_the_line(write, read_pairs, line):
    with pytest.raises(UserError, match=rf"a\.po, line 6: '{line}'"):
        read_pairs("gettext", file=write("a.po", catalogue(f'msgid "a"\n{line}')))


def test_a_pattern_names_several_catalogues(write, read_pairs):
    for name in ("a.de.po", "b.de.po", "c.fr.po"):
        folder = write(name, f'msgid "{name[0]}"\nmsgstr "x"\n').parent
    assert read_pairs("gettext", file=folder / "*.de.po") == [("a", "x"), ("b", "x")]
