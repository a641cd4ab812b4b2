"""MLflow's server with a start page and short links, as an `mlflow.app` plugin for `seqmill ui`.

MLflow's UI starts in its mode for LLM traces, where a click on an experiment opens an empty page,
and its table of runs has no column for any score. The UI keeps such choices only in the browser's
local storage. So the start page puts better defaults there, unless the user has made a choice.
"""

import json
from pathlib import Path
from typing import Any

from seqmill.engine.store.folder import results_folder
from seqmill.results.mlflow.links import (
    comparison_page,
    runs_by_corpus,
    runs_page,
    scores_by_experiment,
)

_START_SCRIPT = """<script>{
  const [defaults, firstPage] = %s;
  if (!location.hash) history.replaceState(null, "", location.pathname + firstPage);
  for (const key in defaults) localStorage[key] ??= JSON.stringify(defaults[key]);
}</script>"""
# In a comparison, MLflow lets the previews squeeze the list of artifacts to no width at all.
_STYLE = """<style>
.CompareRunView div:has(> ul):has(+ div > div > div[style*="min-width"]) { min-width: 12em }
</style>"""


def create_app() -> Any:
    from flask import Response, request
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    @flask_app.before_request
    def start_page() -> Response | None:
        if request.path != "/":
            return None
        page = Path(flask_app.static_folder, "index.html").read_text(encoding="utf-8")
        script = _start_script(results_folder(), request.args.get("compare"))
        page = page.replace("<head>", f"<head>{script}{_STYLE}", 1)
        return Response(page, headers={"Cache-Control": "no-store"})

    return app


def _start_script(results: Path, corpus: str | None) -> str:
    """`/` opens the table of all runs, and `/?compare=<corpus>` the comparison on that corpus."""
    scores = scores_by_experiment(results)
    compared = runs_by_corpus(results).get(corpus) if corpus else None
    first_page = comparison_page(compared) if compared else runs_page(list(scores))
    defaults: dict[str, Any] = {
        "mlflow.workflowType_v1": "machine_learning",
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,  # Keeps its panel closed.
    }
    for experiments in (list(scores), *([each] for each in scores)):
        if columns := sorted({f"metrics.`{key}`" for each in experiments for key in scores[each]}):
            ids = json.dumps(experiments, separators=(",", ":"))
            key = f"MLflowLocalStorage-1.1-ExperimentPage-{ids}-ReactComponentState"
            defaults[key] = {"selectedColumns": columns}
    return _START_SCRIPT % json.dumps([defaults, first_page]).replace("<", "\\u003c")
