"""`transformer`: translation by an encoder and the attention head."""

from typing import Annotated

from seqmill.data.text.settings import OptionalLanguageModel, PairBpeSettings
from seqmill.data.views.subwords import SubwordPair
from seqmill.errors import UserError
from seqmill.families.family import Family, FamilySettings
from seqmill.models.settings.transformer import ModelSettings
from seqmill.scoring.settings import BleuSettings
from seqmill.search.methods import Beam
from seqmill.search.settings import BeamSettings, FusionTuningSettings
from seqmill.settings import PREPARED
from seqmill.tasks.translation import Translation


class TransformerSettings(FamilySettings):
    bpe: Annotated[PairBpeSettings, PREPARED] = PairBpeSettings()
    model: ModelSettings = ModelSettings()
    language_model: Annotated[OptionalLanguageModel, PREPARED] = None
    """A model of the target language's words for the search. With `{}`, it has the defaults."""
    tuning: Annotated[FusionTuningSettings, PREPARED] = FusionTuningSettings()
    decode: BeamSettings = BeamSettings()
    score: BleuSettings = BleuSettings()


class TransformerFamily(Family):
    name, settings = "transformer", TransformerSettings
    task, views, search = Translation, (SubwordPair,), Beam
    model = "seqmill.models.transformer:build_transformer"
    exporter = "seqmill.models.to_ctranslate2:to_ctranslate2"

    def check(self, settings: TransformerSettings) -> None:
        if settings.decode.alignments and settings.model.output != "hmm":
            raise UserError("`decode.alignments` needs `model.output: hmm`")
        super().check(settings)
