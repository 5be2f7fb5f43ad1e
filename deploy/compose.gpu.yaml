# The models of `--preset gpu`, for a card of 24 GB:  docker compose -f compose.yaml -f deploy/compose.gpu.yaml up
services:
  vllm:
    extends: { file: deploy/model-server.yaml, service: model-server }
    command:
      - Qwen/Qwen3-8B
      - --gpu-memory-utilization=0.85
      - --max-model-len=${VLLM_MAX_MODEL_LEN:-8192}
      - --reasoning-parser=qwen3
      - '--default-chat-template-kwargs={"enable_thinking": false}'
      - --enable-auto-tool-choice
      - --tool-call-parser=hermes
    volumes:
      - vllm:/home/stayline/.cache

  worker:
    build:
      args:
        # PyPI's own wheels of torch and onnxruntime-gpu, which are those for CUDA 13.
        TORCH_BACKEND: ""
    environment:
      # A worker that cannot use the GPU ends, and says why.
      STAYLINE_DEVICE: ${STAYLINE_DEVICE:-cuda}
      STAYLINE_PRESET: ${STAYLINE_PRESET:-gpu}
      STAYLINE_LLM_URL: ${STAYLINE_LLM_URL:-http://vllm:8000/v1}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
    depends_on:
      vllm:
        condition: service_healthy

volumes:
  vllm:
