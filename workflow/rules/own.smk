# One rule for each of your `steps`. Snakemake activates its conda environment, if it has one.
for own_step in session.own_steps:

    rule:
        name:
            f"step:{own_step.name}"
        input:
            session.inputs,
        output:
            session.marker("step", f"{own_step.name}.done"),
        localrule: own_step.is_local
        conda:
            own_step.conda
        threads: session.threads
        resources:
            **session.resources,
        params:
            label=session.label,
        message:
            "{params.label}"
        shell:
            session.run_beside_conda


# Plan again, once a file that one of your rules makes is up to date, or a list of audio is known.
checkpoint:
    name:
        "seqmill:plan"
    input:
        session.awaited,
    output:
        touch(session.plan_marker),
    localrule: True
    params:
        label=session.label,
    message:
        "{params.label}"
