"""MLflow's own client. The exporter has switched its telemetry off before it imports this."""

from ..interface import StuckError

try:
    from mlflow import MlflowClient, get_tracking_uri, set_workspace
    from mlflow.entities import Metric, Param, RunTag, ViewType
    from mlflow.exceptions import MlflowException
except ImportError:
    advice = "install ranklog[mlflow-client], and run `ranklog sync`"
    raise StuckError(f"the daemon's Python lacks MLflow's client, 3.10 or newer; {advice}") from None

__all__ = [
    "Metric", "MlflowClient", "MlflowException", "Param", "RunTag", "ViewType", "get_tracking_uri", "set_workspace",
]  # fmt: skip
