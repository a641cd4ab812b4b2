# Send settings, curves, scores, models and outputs to MLflow, once all jobs have ended.
rule track:
    input:
        session.everything_scheduled,
    output:
        session.sync_marker,
    localrule: True
    message:
        "track in MLflow"
    shell:
        session.sync


# Wait for a cluster job that an earlier command submitted, rather than submit it again.
rule join:
    output:
        session.marker("{step}", "joined"),
    localrule: True
    threads: 0
    params:
        label=session.label,
    message:
        "wait for {params.label}"
    shell:
        session.wait
