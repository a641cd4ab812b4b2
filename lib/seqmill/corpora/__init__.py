"""Corpus formats, by the name that a config gives them. Planning imports this: keep it light."""

from seqmill.corpora.dialogue.conversations import Conversations
from seqmill.corpora.dialogue.cornell import Cornell
from seqmill.corpora.dialogue.reddit import Reddit
from seqmill.corpora.dialogue.transcript import Transcript
from seqmill.corpora.format import Part
from seqmill.corpora.labelled.sentences import LabelledSentences
from seqmill.corpora.labelled.treebank import Treebank
from seqmill.corpora.parallel.gettext import Gettext
from seqmill.corpora.parallel.parallel_text import ParallelText
from seqmill.corpora.parallel.tmx import Tmx
from seqmill.corpora.parallel.tsv import Tsv
from seqmill.corpora.parallel.wmt_sgml import WmtSgml
from seqmill.corpora.speech.arrays import FeatureArrays
from seqmill.corpora.speech.kaldi import KaldiDirectory
from seqmill.corpora.speech.lhotse import Lhotse
from seqmill.corpora.speech.librispeech import LibriSpeech
from seqmill.corpora.speech.manifest import Manifest
from seqmill.corpora.speech.sphinx import Sphinx

FORMATS: dict[str, type[Part]] = {
    "parallel-text": ParallelText,
    "tsv": Tsv,
    "wmt-sgml": WmtSgml,
    "tmx": Tmx,
    "gettext": Gettext,
    "audio-manifest": Manifest,
    "kaldi": KaldiDirectory,
    "lhotse": Lhotse,
    "librispeech": LibriSpeech,
    "sphinx": Sphinx,
    "feature-arrays": FeatureArrays,
    "trees": Treebank,
    "labelled-sentences": LabelledSentences,
    "reddit": Reddit,
    "cornell": Cornell,
    "conversations": Conversations,
    "transcript": Transcript,
}
