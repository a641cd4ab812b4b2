import io
import stat
import tarfile
import zipfile

import pytest

from seqmill.errors import UserError
from seqmill.files import archives
from seqmill.files.archives import extract

FILES = {
    "./set/train.en": b"one",
    "set/train.de": b"eins",
    "set/dev/dev [1].en": b"two",
    "settings/é $x.txt": b"other",
}
KINDS = ["zip", "tar:gz"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "deep" / "out"


@pytest.fixture
def unpack(tmp_path, out):
    def run(content, member):
        (tmp_path / "archive.bin").write_bytes(content)
        paths = extract(tmp_path / "archive.bin", member, out)
        return {str(path.relative_to(out)): path.read_bytes() for path in paths}

    return run


def files_below(folder):
    return [path.name for path in folder.rglob("*") if not path.is_dir()]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ("set/train.en", {"set/train.en": b"one"}),
        ("set/dev/", {"set/dev/dev [1].en": b"two"}),
        ("set/dev/dev [1].en", {"set/dev/dev [1].en": b"two"}),
        ("set", {"set/dev/dev [1].en": b"two", "set/train.de": b"eins", "set/train.en": b"one"}),
        ("*.en", {"set/dev/dev [1].en": b"two", "set/train.en": b"one"}),
        ("settings/e\u0301 $x.txt", {"settings/é $x.txt": b"other"}),
    ],
)
def test_member_is_a_name_a_folder_or_a_pattern(unpack, pack, out, kind, member, expected):
    assert list(unpack(pack(kind, FILES), member).items()) == list(expected.items())
    assert len(files_below(out)) == len(expected)


@pytest.mark.parametrize("member", ["train.en", "set/trian.en"])
def test_no_match_shows_near_names(unpack, pack, member):
    with pytest.raises(UserError, match=rf"holds no `{member}`.*Similar names: set/train\.en"):
        unpack(pack("zip", FILES), member)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["../evil", "a/../../evil", "..\\evil", "{tmp}/evil"])
def test_a_member_that_points_outside_is_refused(unpack, pack, tmp_path, kind, name):
    with pytest.raises(UserError, match="points outside"):
        unpack(pack(kind, {"good": b"a", name.format(tmp=tmp_path): b"b"}), "*")
    assert files_below(tmp_path) == ["archive.bin"]


@pytest.mark.parametrize("link_type", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_tar_link_is_refused_only_if_it_is_picked(unpack, out, link_type):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = link_type, "../archive.bin"
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("real"))
    with pytest.raises(UserError, match="`link` is a link"):
        unpack(buffer.getvalue(), "*")
    assert files_below(out) == []
    assert unpack(buffer.getvalue(), "real") == {"real": b""}


def test_a_zip_link_is_refused(unpack, pack):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(UserError, match="`link` is a link"):
        unpack(pack("zip", {link: b"../archive.bin"}), "link")


@pytest.mark.parametrize("kept", [1024, 1100, 1540])
def test_a_tar_cut_at_or_in_a_member_leaves_nothing(unpack, pack, out, kept):
    with pytest.raises(UserError, match="cut short"):
        unpack(pack("tar", {"a": b"1" * 500, "b": b"2" * 500})[:kept], "*")
    assert files_below(out) == []


def test_a_wrong_checksum_after_the_last_member_is_noticed(unpack, pack):
    content = pack("tar:gz", {"a": b"1" * 3_000_000})
    with pytest.raises(UserError, match="damaged"):
        unpack(content[:-8] + bytes(8), "a")


def test_the_unpacked_size_is_limited(unpack, pack, out, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    content = pack("zip", {"a": bytes(600), "b": bytes(600)})
    with pytest.raises(UserError, match=r"1,200 bytes or more\. The limit is 1,000"):
        unpack(content, "*")
    assert files_below(out) == []
    assert list(unpack(content, "b")) == ["b"]


def test_member_on_a_file_that_is_no_archive(unpack):
    with pytest.raises(UserError, match="not a zip or tar archive"):
        unpack(b"plain text\n", "a")
