# A GPU worker, with its chat model in vLLM:  docker compose -f compose.yaml -f deploy/compose.vllm.yaml up
services:
  vllm:
    extends: { file: deploy/model-server.yaml, service: model-server }
    command:
      - ${VLLM_MODEL:-Qwen/Qwen3-4B-Instruct-2507}
      - --max-model-len=${VLLM_MAX_MODEL_LEN:-16384}
      - --gpu-memory-utilization=0.7
      - --enable-auto-tool-choice
      - --tool-call-parser=${VLLM_TOOL_CALL_PARSER:-hermes}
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
