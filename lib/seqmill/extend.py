"""The public API for your own code. These names keep working in later releases."""

from seqmill.data.classes import Classes
from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.format import Format
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.part import Preparation
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.data.views.features import Features
from seqmill.data.views.labels import Labels
from seqmill.data.views.view import View
from seqmill.errors import UserError
from seqmill.families.family import Family, FamilySettings
from seqmill.families.speech import SpeechFamily, SpeechSettings
from seqmill.files.lines import read_lines
from seqmill.models.encoders.encoder import SpeechEncoder
from seqmill.models.layers.dropout import Dropout
from seqmill.models.model import Loss, Model
from seqmill.models.settings.own import ExtensibleModelSettings as ModelSettings
from seqmill.scoring.bootstrap import with_interval
from seqmill.scoring.own_metrics import Metric
from seqmill.scoring.settings import BleuSettings
from seqmill.scoring.translation import score_translations
from seqmill.search.methods import CtcPrefix
from seqmill.search.search import Search
from seqmill.settings import Affects, File, Settings
from seqmill.tasks.classification import Classification
from seqmill.tasks.dialogue import Dialogue
from seqmill.tasks.outputs import Labelling, Output, Reply
from seqmill.tasks.recognition import Recognition
from seqmill.tasks.translation import Translation
from seqmill.training.settings import TrainSettings

__all__ = [
    "Affects",
    "BleuSettings",
    "Classes",
    "Classification",
    "Conversation",
    "CtcPrefix",
    "Dialogue",
    "Dropout",
    "Family",
    "FamilySettings",
    "Features",
    "File",
    "Format",
    "Labelling",
    "Labels",
    "Loss",
    "Metric",
    "Model",
    "ModelSettings",
    "Normalization",
    "Output",
    "Pair",
    "Preparation",
    "Recognition",
    "Reply",
    "ScoreNormalization",
    "Search",
    "Settings",
    "SpeechEncoder",
    "SpeechFamily",
    "SpeechSettings",
    "TrainSettings",
    "Translation",
    "Tree",
    "UserError",
    "Utterance",
    "View",
    "read_lines",
    "score_translations",
    "with_interval",
]
