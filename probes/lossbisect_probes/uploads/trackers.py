"""Switching trackers to their own mode of doing nothing.

That lets a script carry on where a made-up reply wouldn't do, and stops those that don't send
through Python.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.uploads import record

OFF = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_MODE": "OFFLINE",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
# A script's arguments beat those variables. By package: the call that starts a run, and what it is
# given instead.
_STARTS: dict[str, tuple[str, dict[str, Any]]] = {
    "wandb": ("init", {"mode": "disabled"}),
    "swanlab": ("init", {"mode": "disabled"}),
    "neptune": ("init_run", {"mode": "debug"}),
    "comet_ml": ("start", {"online": False}),
    "trackio": ("init", {"space_id": None}),
}


def local_store(variables: Mapping[str, str], scratch: str, refusing: bool) -> dict[str, str]:
    """Where writes to real files are refused, MLflow gets a new store of the kind that it had."""
    kind, colon, _ = variables.get("MLFLOW_TRACKING_URI", "none:").partition(":")
    store = os.path.join(scratch, "mlflow")
    if refusing and kind == "sqlite":
        return {"MLFLOW_TRACKING_URI": f"sqlite:///{store}.db"}
    is_folder = kind == "file" or not (colon or kind == "databricks")
    return {"MLFLOW_TRACKING_URI": store} if refusing and is_folder else {}


def switch_off(scratch: str) -> None:
    def adapt(package: str, module: Any) -> None:
        function, instead = _STARTS[package]

        def start(original: Any, *args: Any, **options: Any) -> Any:
            asked = {name: options.get(name) for name in instead}
            if asked.get("mode") == "read-only":
                return original(*args, **options)
            if asked != instead:
                record.add(scratch, record.HELD_BACK, [f"a run for {package}", package])
            return original(*args, **{**options, **instead})

        if hasattr(module, function):
            wrap(module, function, start)

    def connect(original: Any, address: str) -> Any:
        if not address.startswith("sqlite"):
            record.add(scratch, record.HELD_BACK, ["MLflow's records in a database", "mlflow"])
            address = f"sqlite:///{os.path.join(scratch, 'mlflow.db')}"
        return original(address)

    def ask_wandb(original: Any, service: Any, api_request: Any) -> Any:
        """Outside a run too, as for a sweep, newer clients have a compiled program send."""
        kind = api_request.WhichOneof("request") or ""
        asks = kind == "graphql_request" and "mutation" not in api_request.graphql_request.query
        if not asks and not kind.startswith(("read", "download", "features", "auth")):
            record.add(scratch, record.HELD_BACK, ["changes for wandb", "wandb"])
            raise PermissionError("lossbisect holds this upload back.")
        return original(service, api_request)

    def adapt_wandb_service(module: Any) -> None:
        if hasattr(module.ServiceConnection, "api_request_async"):
            wrap(module.ServiceConnection, "api_request_async", ask_wandb)

    after_import("wandb.sdk.lib.service.service_connection", adapt_wandb_service)
    for package in _STARTS:
        after_import(package, functools.partial(adapt, package))
    after_import("mlflow.store.db.utils", lambda db: wrap(db, "create_sqlalchemy_engine", connect))
