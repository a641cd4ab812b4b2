# Train one variant of an experiment, going on from its checkpoint if it has one.
use rule download as train with:
    output:
        session.marker("train"),


# Gather the model folder: all that predicting needs.
use rule download as package with:
    output:
        session.marker("package"),


# Write the model's output for one split.
use rule download as decode with:
    output:
        session.marker("decode"),


# Score that output against the split's references.
use rule download as score with:
    output:
        session.marker("score"),
