# Every experiment of the config.
rule all:
    default_target: True
    input:
        session.target("all"),
    message:
        "all experiments"


# Each experiment by its name, with all the variants of its sweep.
for experiment in session.targets:

    rule:
        name:
            experiment
        input:
            session.target(experiment),
        message:
            "experiment {rule}"
