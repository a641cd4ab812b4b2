"""Corpus formats, by the name that a config gives them. Planning imports this: keep it light."""

import inspect

from seqmill.data.corpora.dialogue.conversations import Conversations
from seqmill.data.corpora.dialogue.cornell import Cornell
from seqmill.data.corpora.dialogue.reddit import Reddit
from seqmill.data.corpora.dialogue.transcript import Transcript
from seqmill.data.corpora.format import Format
from seqmill.data.corpora.labelled.sentences import LabelledSentences
from seqmill.data.corpora.labelled.treebank import Treebank
from seqmill.data.corpora.parallel.gettext import Gettext
from seqmill.data.corpora.parallel.parallel_text import ParallelText
from seqmill.data.corpora.parallel.table import ParallelTable, Tsv
from seqmill.data.corpora.parallel.tmx import Tmx
from seqmill.data.corpora.parallel.wmt_sgml import WmtSgml
from seqmill.data.corpora.parallel.wmt_xml import WmtXml
from seqmill.data.corpora.parallel.xliff import Xliff
from seqmill.data.corpora.speech.arrays import FeatureArrays
from seqmill.data.corpora.speech.kaldi import KaldiDirectory
from seqmill.data.corpora.speech.lhotse import Lhotse
from seqmill.data.corpora.speech.librispeech import LibriSpeech
from seqmill.data.corpora.speech.manifest import Manifest
from seqmill.data.corpora.speech.pseudo_labels import PseudoLabels
from seqmill.data.corpora.speech.sphinx import Sphinx
from seqmill.data.corpora.speech.table import AudioTable
from seqmill.errors import UserError, did_you_mean
from seqmill.own_code import import_own

FORMATS: dict[str, type[Format]] = {
    "parallel-text": ParallelText,
    "parallel-table": ParallelTable,
    "tsv": Tsv,
    "wmt-xml": WmtXml,
    "wmt-sgml": WmtSgml,
    "tmx": Tmx,
    "xliff": Xliff,
    "gettext": Gettext,
    "audio-table": AudioTable,
    "audio-manifest": Manifest,
    "kaldi": KaldiDirectory,
    "lhotse": Lhotse,
    "librispeech": LibriSpeech,
    "sphinx": Sphinx,
    "feature-arrays": FeatureArrays,
    "pseudo-labels": PseudoLabels,
    "trees": Treebank,
    "labelled-sentences": LabelledSentences,
    "reddit": Reddit,
    "cornell": Cornell,
    "conversations": Conversations,
    "transcript": Transcript,
}


def find_format(name: str) -> type[Format]:
    """The built-in format of this name, or the user's own if the name is `module:Class`."""
    if name in FORMATS:
        return FORMATS[name]
    if ":" not in name:
        fault = f"there is no format `{name}`" if name else "this key is required"
        raise UserError(f"{fault}. {did_you_mean(name, FORMATS)}")
    cls = import_own(name)
    if not (isinstance(cls, type) and issubclass(cls, Format)):
        raise UserError(f"`{name}` is not a subclass of `seqmill.extend.Format`")
    if not hasattr(cls, "item") or inspect.isabstract(cls):
        raise UserError(f"`{name}` must set `item`, and have a method `read`")
    return cls
