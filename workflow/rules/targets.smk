# Every experiment and step of the config.
rule all:
    input:
        session.target("all"),
    message:
        "all experiments"


# Each experiment, each variant of a sweep and each of your steps, by its name.
for target in session.targets:

    rule:
        name:
            target
        input:
            session.target(target),
        message:
            "target {rule}"


# Stands for a file in results/experiments/ or results/steps/ that a command or a rule asks for.
rule:
    name:
        "seqmill:file"
    input:
        session.link_inputs,
    output:
        touch(session.link_marker),
    localrule: True
    params:
        path=session.link_path,
    message:
        "file {params.path}"
    shell:
        "test -e {params.path:q}"
