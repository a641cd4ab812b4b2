"""The `model` section of a `char-rnn` experiment."""

from typing import Literal

from seqmill.models.settings.own import ExtensibleModelSettings
from seqmill.settings import Positive, Proportion


class ModelSettings(ExtensibleModelSettings):
    cell: Literal["fused-lstm", "fused-gru", "gru"] = "fused-lstm"
    """The recurrent cell. `gru` is chatbot-rnn's, which applies the reset gate before the matrix
    product. The fused cells are torch's, and faster."""
    layers: Positive = 1
    """Recurrent layers."""
    blocks: Positive = 1
    """The number of separate cells side by side in each layer. Between layers, their joined output
    is rotated by half a block."""
    width: Positive = 256
    """The size of each block's state."""
    embedding: Positive | None = None
    """The embedding size per block. By default `width`, as in chatbot-rnn. For characters, 64 is
    enough and faster."""
    dropout: Proportion = 0.0
    """Dropout on the embedding and on each layer's output."""

    def dropout_sites(self) -> list[str]:
        layers = (f"layers.{index}.dropout" for index in range(self.layers))
        return ["embedding_dropout", *layers]
