FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /src/
COPY client /src/client
COPY sidecar /src/sidecar
RUN pip install --no-cache-dir "/src[notify,mlflow-client]" && rm -r /src \
    && useradd --uid 1000 --create-home ranklog \
    && install -d -o ranklog -m 700 /state /token

USER 1000
ENV RANKLOG_HOME=/state
VOLUME /state
EXPOSE 7265 7266
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7265); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
# Plain HTTP is for the compose network, and for ports that are published on loopback only.
CMD ["ranklog", "serve", "--http", "0.0.0.0:7265", "--zmq", "0.0.0.0:7266", "--allow-plain-http"]
