"""The job that stores word vectors. Planning reads this, so it needs no numpy."""

from seqmill.files.lines import Encoding
from seqmill.settings import File, Settings


class VectorsJob(Settings):
    file: File
    encoding: Encoding | None = None
