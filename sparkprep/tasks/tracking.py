"""Log a task to the MLflow run that it is part of."""

from __future__ import annotations

import json
import os
import re
import sys
from itertools import count
from typing import Any

from sparkprep.analysis.findings import measures
from sparkprep.dataset.manifest import Manifest
from sparkprep.errors import import_extra
from sparkprep.finding import Finding, serious
from sparkprep.redaction import redacted, scrubbed
from sparkprep.storage import Location, split_query


def tracked(status: str, rows: Manifest, report: Location, dataset: Manifest | None = None) -> list[Finding]:
    """Log the `rows` of this run, and the `dataset` that holds them. No failure here may fail the job."""
    try:
        # A program that has not imported MLflow has no active run. `mlflow run` names one in the environment.
        active = "mlflow" in sys.modules and sys.modules["mlflow"].active_run()
        if run_id := active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID"):
            _log(run_id, status, rows, report, dataset)
    except Exception as error:
        message = f"The job was not logged to MLflow ({type(error).__name__}: {scrubbed(str(error))})."
        return [serious("tracking_failed", message)]
    return []


def _log(run_id: str, status: str, rows: Manifest, report: Location, dataset: Manifest | None) -> None:
    client = import_extra("mlflow", "mlflow", "MLFLOW_RUN_ID needs MLflow").MlflowClient()
    from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
    from mlflow.utils.time import get_current_time_millis

    # A run's parameters cannot change, so a task that runs again in it gets another name.
    tags, names = client.get_run(run_id).data.tags, (f"{rows.task}{f'_{n}' * (n > 1)}" for n in count(1))
    name, now = next(name for name in names if f"{name}.status" not in tags), get_current_time_millis()
    given = {option: value for option, value in rows.options.items() if value not in (None, [])}
    metrics = {} if status == "unchanged" else _metrics(rows)
    client.log_batch(
        run_id,
        [Metric(f"{name}.{key}", value, now, 0) for key, value in metrics.items() if value is not None],
        [Param(f"{name}.{option}", str(value)) for option, value in given.items()],
        [RunTag(f"{name}.status", status)],
    )
    if report.exists():
        client.log_text(run_id, report.read().to_pybytes().decode(), f"{name}/report.html")
    folder = split_query(str(report))[0].rpartition("/")[0]
    uri = os.path.abspath(folder) if report.is_local and "://" not in folder else redacted(folder)
    kind = "local" if report.is_local else uri.partition(":")[0]
    for split, stored in dataset.splits.items() if dataset else ():
        known = Dataset(
            f"{os.path.basename(uri)}/{split}", stored.fingerprint, kind, json.dumps({"uri": uri})
        )
        client.log_inputs(run_id, [DatasetInput(known, [InputTag("mlflow.data.context", split)])])


def _metrics(manifest: Manifest) -> dict[str, Any]:
    metrics: dict[str, Any] = measures(manifest)
    for name, split in manifest.splits.items():
        metrics[f"{name}.samples"] = split.rows
        for total, value in split.ledger.totals().items():
            if isinstance(value, dict):
                metrics |= {
                    f"{name}.{total}.{re.sub(r'[^_A-Za-z0-9]', '_', why)}": n for why, n in value.items()
                }
            else:
                metrics[f"{name}.{total}"] = value
    return metrics
