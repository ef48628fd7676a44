name: ranklog

x-trainer: &trainer
  profiles: [demo]
  build: {context: ., dockerfile: docker/trainer.Dockerfile}
  depends_on:
    sidecar: {condition: service_healthy}
  environment:
    RANKLOG_ADDRESS: http://sidecar:7265
    RANKLOG_TOKEN_FILE: /token/token
    OMP_NUM_THREADS: "1"
  volumes: ["token:/token:ro"]
  entrypoint: [torchrun, --nnodes=2, --nproc-per-node=1, --master-addr=trainer-0, --master-port=29500]

services:
  sidecar:
    build: {context: ., dockerfile: docker/sidecar.Dockerfile}
    restart: unless-stopped
    init: true
    stop_grace_period: 15s
    ports:
      - 127.0.0.1:${HTTP_PORT:-7265}:7265
      - 127.0.0.1:${ZMQ_PORT:-7266}:7266
    environment:
      RANKLOG_FIRST_USER: admin
      RANKLOG_FIRST_TOKEN_FILE: /token/token
      WANDB_API_KEY: ${WANDB_API_KEY:-}
      WANDB_BASE_URL: ${WANDB_BASE_URL:-}
      COMET_API_KEY: ${COMET_API_KEY:-}
      COMET_URL_OVERRIDE: ${COMET_URL_OVERRIDE:-}
      MLFLOW_TRACKING_URI: http://mlflow:5000
    volumes: ["state:/state", "token:/token"]

  mlflow:
    profiles: [mlflow]
    build: {context: ., dockerfile: docker/mlflow.Dockerfile}
    restart: unless-stopped
    ports:
      - 127.0.0.1:${MLFLOW_PORT:-5000}:5000
    volumes: ["mlflow:/mlflow"]

  trainer-0:
    <<: *trainer
    command: [--node-rank=0, digits.py, "${DEMO_EPOCHS:-15}"]

  trainer-1:
    <<: *trainer
    command: [--node-rank=1, digits.py, "${DEMO_EPOCHS:-15}"]

volumes:
  mlflow:
  state:
  token:
