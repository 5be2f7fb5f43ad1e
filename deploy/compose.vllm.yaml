# The chat model on a GPU, in vLLM:  docker compose -f compose.yaml -f deploy/compose.vllm.yaml up
services:
  vllm:
    image: vllm/vllm-openai:v0.33.0
    entrypoint: [vllm, serve]
    command:
      - ${VLLM_MODEL:-Qwen/Qwen3-4B-Instruct-2507}
      - --max-model-len=${VLLM_MAX_MODEL_LEN:-16384}
      - --gpu-memory-utilization=0.7
      - --enable-auto-tool-choice
      - --tool-call-parser=${VLLM_TOOL_CALL_PARSER:-hermes}
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
    volumes:
      - vllm:/root/.cache
    shm_size: 4gb
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
    healthcheck:
      test: ["CMD", "python3", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 5s
      # The first start downloads the model and compiles it.
      start_period: 30m
    restart: unless-stopped

  worker:
    environment:
      STAYLINE_LLM_URL: http://vllm:8000/v1
    depends_on:
      vllm:
        condition: service_healthy

volumes:
  vllm:
