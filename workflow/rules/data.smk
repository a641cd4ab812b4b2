# All steps have one shape, which the first rule spells out. Their work is in lib/seqmill/engine/steps/.


# Fetch an address or a wheel, or unpack members of an archive.
rule download:
    input:
        session.inputs,
    output:
        session.marker("download"),
    threads: session.threads
    resources:
        **session.resources,
    params:
        label=session.label,
    message:
        "{params.label}"
    shell:
        session.run


# Hash the audio of a large corpus. When that is done, the pipeline is planned again.
use rule download as digest with:
    output:
        session.marker("digest"),


# Read one split of a corpus, filter it, and count what is dropped.
use rule download as parse with:
    output:
        session.marker("parse"),
    # First, so that a split which is a copy of another is found before any training starts.
    priority: 1


# Learn subwords from the training split.
use rule download as bpe with:
    output:
        session.marker("bpe"),


# Make what else a family asks for: statistics, a language model, tuned weights.
use rule download as prepare with:
    output:
        session.marker("prepare"),


# Turn one split into memory-mapped examples.
use rule download as encode with:
    output:
        session.marker("encode"),
