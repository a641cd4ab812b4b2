import pytest
import torch

from seqmill.families.deepspeech2 import DeepSpeech2Settings
from seqmill.files.atomic import write_json
from seqmill.models.deepspeech2 import DeepSpeech2


@pytest.fixture
def build(tmp_path):
    """An untrained model for features of this size, which spells in these characters."""

    def model_of(size=8, alphabet="\u2581ab", **model):
        write_json(tmp_path / "statistics.json", {"mean": [0] * size, "deviation": [1] * size})
        write_json(tmp_path / "alphabet.json", list(alphabet))
        torch.manual_seed(0)
        settings = DeepSpeech2Settings(model={"width": 6, "layers": 2, **model})
        return DeepSpeech2(settings, {"statistics": tmp_path, "units": tmp_path})

    return model_of
