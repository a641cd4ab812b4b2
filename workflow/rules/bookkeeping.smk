# Send what is new to MLflow. Every command does so by itself, while its jobs run and at its end.
rule track:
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
