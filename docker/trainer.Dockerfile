# The demo's trainer: torch and the thin client, with no vendor SDK.
FROM python:3.11-slim

RUN pip install --no-cache-dir torch==2.13.0 scikit-learn
COPY client /src/client
RUN pip install --no-cache-dir /src/client && rm -r /src && useradd --uid 1000 --create-home trainer
COPY sidecar/ranklog_sidecar/cli/jobs/digits.py /home/trainer/

USER 1000
WORKDIR /home/trainer
