"""The public API for your own code. These names keep working in later releases."""

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.format import Part as Format
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.errors import UserError
from seqmill.families.family import Family, FamilySettings, Preparation
from seqmill.files.lines import read_lines
from seqmill.models.layers.dropout import Dropout
from seqmill.models.model import Loss, Model
from seqmill.scoring.bootstrap import with_interval
from seqmill.scoring.own_metrics import Metric
from seqmill.scoring.translation import score_translations
from seqmill.search.search import Output, Search
from seqmill.settings import File, Settings
from seqmill.training.settings import TrainSettings

__all__ = [
    "Conversation",
    "Dropout",
    "Family",
    "FamilySettings",
    "File",
    "Format",
    "Loss",
    "Metric",
    "Model",
    "Output",
    "Pair",
    "Preparation",
    "Search",
    "Settings",
    "TrainSettings",
    "Tree",
    "UserError",
    "Utterance",
    "read_lines",
    "score_translations",
    "with_interval",
]
