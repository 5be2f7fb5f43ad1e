# What the servers of compose.gpu.yaml, compose.vllm.yaml and compose.minicpm.yaml have in common.
services:
  model-server:
    build:
      context: .
      dockerfile: model-server.Dockerfile
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
    shm_size: 4gb
    ulimits:
      nofile: { soft: 16384, hard: 16384 }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: "${MODEL_SERVER_GPUS:-1}", capabilities: [gpu] }
    healthcheck:
      test: ["CMD", "python3", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 5s
      # The first start downloads the model and compiles it.
      start_period: 30m
    restart: unless-stopped
