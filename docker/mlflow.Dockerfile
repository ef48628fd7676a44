FROM python:3.11-slim

RUN pip install --no-cache-dir "mlflow>=3.5,<4" \
    && useradd --uid 1000 --create-home mlflow \
    && install -d -o mlflow /mlflow

USER 1000
ENV MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ALLOWED_HOSTS=mlflow:5000,localhost:*,127.0.0.1:*
VOLUME /mlflow
EXPOSE 5000
CMD ["mlflow", "server", "--host", "0.0.0.0", "--backend-store-uri", "sqlite:////mlflow/mlflow.db", "--artifacts-destination", "/mlflow/artifacts"]
