"""A saved view of every run's curves. MLflow's default view is a table, and its charts show only ten runs."""

import json
import time

from mlflow import MlflowClient

_VIEW_TAG, _DESCRIPTION_TAG = "mlflow.sharedViewState.curves", "mlflow.note.content"
_MOST_CURVES = 9  # a tag holds 5,000 characters


def add_curves_view(client: MlflowClient, experiment_id: str, curves: list[str]) -> None:
    """Save the view, and link to it from the experiment's description. What a user has written there is kept.

    No tag decides which page a click on the experiment opens: MLflow keeps that choice in the browser.
    """
    tags = client.get_experiment(experiment_id).tags
    if _VIEW_TAG in tags:
        return
    chart = {
        "type": "LINE",
        "metricSectionId": "curves",
        "xAxisKey": "step",
        "lineSmoothness": 0,
        "displayPoints": False,
    }
    state = {
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [{"uuid": "curves", "name": "Curves", "display": True, "columns": 2}],
        "compareRunCharts": [
            {**chart, "uuid": key, "metricKey": key, "scaleType": "log" if "loss" in key else "linear"}
            for key in curves[:_MOST_CURVES]
        ],
    }
    view = {"name": "Curves of all runs", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    client.set_experiment_tag(experiment_id, _VIEW_TAG, json.dumps(view))
    if _DESCRIPTION_TAG not in tags:
        query = "workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey=curves"
        link = f"[Curves of all runs](#/experiments/{experiment_id}/runs?{query})"
        client.set_experiment_tag(experiment_id, _DESCRIPTION_TAG, link)
