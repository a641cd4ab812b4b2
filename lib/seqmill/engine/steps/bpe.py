"""Learn subwords. This is a preparation with a rule of its own, so that `-R bpe` can name it."""

from seqmill.engine.steps.prepare import Prepare


class Bpe(Prepare):
    name = "bpe"
    is_light = True


STEP = Bpe()
