"""Corpus formats, by the name that a config gives them. Planning imports this: keep it light."""

import inspect

from seqmill.corpora.dialogue.conversations import Conversations
from seqmill.corpora.dialogue.cornell import Cornell
from seqmill.corpora.dialogue.reddit import Reddit
from seqmill.corpora.dialogue.transcript import Transcript
from seqmill.corpora.format import Part
from seqmill.corpora.labelled.sentences import LabelledSentences
from seqmill.corpora.labelled.treebank import Treebank
from seqmill.corpora.parallel.gettext import Gettext
from seqmill.corpora.parallel.parallel_text import ParallelText
from seqmill.corpora.parallel.table import ParallelTable, Tsv
from seqmill.corpora.parallel.tmx import Tmx
from seqmill.corpora.parallel.wmt_sgml import WmtSgml
from seqmill.corpora.parallel.wmt_xml import WmtXml
from seqmill.corpora.parallel.xliff import Xliff
from seqmill.corpora.speech.arrays import FeatureArrays
from seqmill.corpora.speech.kaldi import KaldiDirectory
from seqmill.corpora.speech.lhotse import Lhotse
from seqmill.corpora.speech.librispeech import LibriSpeech
from seqmill.corpora.speech.manifest import Manifest
from seqmill.corpora.speech.pseudo_labels import PseudoLabels
from seqmill.corpora.speech.sphinx import Sphinx
from seqmill.corpora.speech.table import AudioTable
from seqmill.errors import UserError, did_you_mean
from seqmill.own_code import import_own

FORMATS: dict[str, type[Part]] = {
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


def find_format(name: str) -> type[Part]:
    """The built-in format of this name, or the user's own if the name is `module:Class`."""
    if name in FORMATS:
        return FORMATS[name]
    if ":" not in name:
        fault = f"there is no format `{name}`" if name else "this key is required"
        raise UserError(f"{fault}. {did_you_mean(name, FORMATS)}")
    cls = import_own(name)
    if not (isinstance(cls, type) and issubclass(cls, Part)):
        raise UserError(f"`{name}` is not a subclass of `seqmill.extend.Format`")
    if not hasattr(cls, "item") or inspect.isabstract(cls):
        raise UserError(f"`{name}` must set `item`, and have a method `read`")
    return cls
