"""The job of one of the user's own `steps`."""

from functools import partial
from pathlib import Path

from seqmill.engine.plan.config.keys import StepKeys
from seqmill.engine.plan.jobs.graph import Graph
from seqmill.engine.scripts.code import find_code
from seqmill.engine.store.job import CODE_ROLE, Job
from seqmill.engine.store.opened.files import is_written_by_a_job
from seqmill.settings import File, detach_files


def plan_own_step(graph: Graph, name: str, keys: StepKeys) -> Job:
    plain, inputs = detach_files(keys, sections=("command", "function", "inputs", "params"))
    listed = [*keys.code, *filter(None, [keys.conda])]
    values = (value if isinstance(value, list) else [value] for value in keys.params.values())
    params = [each for value in values for each in value if isinstance(each, str)]
    is_output = partial(is_written_by_a_job, graph.local_files.digests.results)
    was_seen = graph.local_files.last_seen
    code = find_code(keys.command, keys.function, listed, params, was_seen, is_output)
    files = {CODE_ROLE + path: File(path=path) for path in (*code.frozen, *code.in_place)}
    # Hashed, because sharding the wrong inputs gives a wrong result, which a fix must replace.
    if keys.by_line:
        plain["by_line"] = sorted(set(keys.by_line))
    options = {
        "name": name,
        "conda": bool(keys.conda),
        "freeze": [str(Path(path).absolute()) for path in code.frozen],
    }
    job = Job("step", {}, plain, label=f"step {name}", options=options)
    return graph.add(job, inputs | files)
