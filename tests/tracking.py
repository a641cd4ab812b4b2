"""Reading what a project has sent to MLflow."""

from seqmill.reporting.database import database_uri


def client_of(project):
    from mlflow import MlflowClient

    return MlflowClient(project.config["tracking"].get("uri") or database_uri(project.results))


def runs_of(project):
    client = client_of(project)
    return client.search_runs([each.experiment_id for each in client.search_experiments()])


def curve(project, run, key):
    points = client_of(project).get_metric_history(run.info.run_id, key)
    return sorted((point.step, point.value) for point in points)
