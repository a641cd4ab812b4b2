"""The character-level chatbot's registration."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.text.settings import BpeJob
from seqmill.errors import UserError
from seqmill.families.family import Assets, Family, Preparation, Scores
from seqmill.families.subwords import bpe_preparation
from seqmill.models.settings.char_rnn import CharRnnSettings
from seqmill.settings import Settings

if TYPE_CHECKING:
    from seqmill.data.dataset import Example
    from seqmill.engine.trained.model import TrainedModel
    from seqmill.models.model import Model
    from seqmill.search.search import Search


class CharRnnFamily(Family):
    name = "char-rnn"
    item = Conversation
    settings = CharRnnSettings

    scores_lines = False
    score_names = ("bits_per_char", "bits_saved", "distinct_1", "distinct_2")
    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1, "top_n": 1}
    sections: ClassVar[dict[str, tuple[str, ...]]] = {**Family.sections, "score": ()}

    def encode_items(
        self, items: Iterable[Conversation], settings: CharRnnSettings, assets: Assets
    ) -> Iterator["Example"]:
        from seqmill.data.text.alphabet import encode_conversations

        return encode_conversations(items, settings, assets)

    def build_model(self, settings: CharRnnSettings, assets: Assets) -> "Model":
        from seqmill.models.char_rnn import CharRnn

        return CharRnn(settings, assets)

    def build_search(self, model: Any, settings: CharRnnSettings, assets: Assets) -> "Search":
        from seqmill.search.replies.search import Responder

        return Responder(model, settings, assets)

    def score_outputs(
        self,
        items: Iterable[Conversation],
        decoded: Path,
        settings: CharRnnSettings,
        assets: Assets,
        out: Path,
    ) -> Scores:
        from seqmill.scoring.dialogue import score_conversations

        return score_conversations(items, decoded, settings, assets, out)

    def open_chat(self, trained: "TrainedModel", decode: dict[str, Any]) -> Any:
        from seqmill.search.replies.chat import Chat

        return Chat(trained, decode)

    def preparations(self, settings: CharRnnSettings) -> dict[str, Preparation]:
        if settings.bpe:
            job = BpeJob(**dict(settings.bpe))
            units = {"bpe": bpe_preparation(job)}
        else:
            units = {"alphabet": Preparation("alphabet", _learn_alphabet, settings.alphabet)}
        return {**units, "baselines": baselines_preparation()}

    def check(self, settings: CharRnnSettings) -> None:
        if settings.bpe and settings.alphabet.size:
            raise UserError("`alphabet.size` has no effect with `bpe`")
        if settings.train.max_length:
            raise UserError("`train.max_length` has no meaning in running text")

    def ensemble_needs(self, settings: CharRnnSettings) -> dict[str, Any]:
        return {}

    def dropout_sites(self, settings: CharRnnSettings) -> list[str]:
        layers = (f"layers.{index}.dropout" for index in range(settings.model.layers))
        return ["embedding_dropout", *layers]


def baselines_preparation() -> Preparation:
    return Preparation("character-baselines", _learn_baselines, Settings(), serves=("score",))


def _learn_baselines(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.scoring.character_baselines import learn_baselines

    learn_baselines(job, inputs, out)


def _learn_alphabet(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.text.alphabet import learn_alphabet

    learn_alphabet(job, inputs, out)
