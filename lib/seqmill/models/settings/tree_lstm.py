"""The `model` section of a `tree-lstm` experiment."""

from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion

DEFAULT_EMBEDDING = 300


class ModelSettings(ExtensibleModelSettings):
    """Fold's weights from words to forget gates never affect the result, so they are left out."""

    width: Positive = 300
    """The size of a node's state."""
    embedding: Positive | None = None
    """The size of a word's vector. By default that of `vectors`, or else 300."""
    dropout: Proportion = 0.25
    """Dropout on the word vectors, the cell's candidate and the classifier's input."""

    def dropout_sites(self) -> list[str]:
        return ["embedding_dropout", "cell.candidate_dropout", "output_dropout"]
