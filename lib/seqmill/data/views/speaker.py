"""The vector that describes an utterance's speaker, such as an i-vector."""

import numpy as np

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.views.view import View
from seqmill.errors import UserError


class SpeakerVector(View):
    def encode(self, item: Utterance) -> Example:
        size = self.settings.speaker_vector_size
        vector = item.speaker_vector if size else ()
        if len(vector) != size:
            found = f"a vector of {len(vector)} values" if vector else "no speaker vector"
            raise UserError(
                f"utterance `{item.id}` has {found}, and `speaker_vector_size` is {size}. Give "
                "each part of the corpus `speaker_vectors` of that size; `predict` takes pairs of "
                "a path and a vector."
            )
        return {"speaker_vector": np.array(vector, np.float32)}
