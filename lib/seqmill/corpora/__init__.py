"""Corpus formats, by the name that a config gives them. Planning imports this: keep it light."""

from seqmill.corpora.format import Part
from seqmill.corpora.parallel.gettext import Gettext
from seqmill.corpora.parallel.parallel_text import ParallelText
from seqmill.corpora.parallel.tmx import Tmx
from seqmill.corpora.parallel.tsv import Tsv
from seqmill.corpora.parallel.wmt_sgml import WmtSgml

FORMATS: dict[str, type[Part]] = {
    "parallel-text": ParallelText,
    "tsv": Tsv,
    "wmt-sgml": WmtSgml,
    "tmx": Tmx,
    "gettext": Gettext,
}
