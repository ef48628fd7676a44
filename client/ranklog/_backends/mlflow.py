"""MLflow: where its own client finds the server and the sign-in."""

from urllib.parse import unquote, urlsplit

from .._base import Setting, env
from .backend import Backend
from .settings_files import Settings, read_ini


class Mlflow(Backend):
    """The backend `mlflow`. A server may need no key. One is USER:PASSWORD, or a token after an optional colon."""

    connection = "ranklog_sidecar.backends.mlflow.connection:Mlflow"
    url_variable, variables = "MLFLOW_TRACKING_URI", ("MLFLOW_",)
    environment = {"MLFLOW_DISABLE_TELEMETRY": "true"}

    def settings(self) -> Settings:
        found = super().settings()
        saved = read_ini("~/.mlflow/credentials").get("mlflow", {})
        user, password = (
            env.text(name) or saved.get(name.lower(), Setting("", "")).value
            for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
        )
        if (url := found.get("url")) and "@" in (parts := urlsplit(url.value)).netloc:  # the URL is stored with the run
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            found["url"] = url._replace(value=parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())
        if user and password:
            found["key"] = Setting(f"{user}:{password}", "MLFLOW_TRACKING_PASSWORD")
        elif token := env.text("MLFLOW_TRACKING_TOKEN"):
            found["key"] = Setting(":" * (":" in token) + token, "MLFLOW_TRACKING_TOKEN")
        if experiment := env.text("MLFLOW_EXPERIMENT_NAME"):
            found["project"] = Setting(experiment, "MLFLOW_EXPERIMENT_NAME")
        return found
