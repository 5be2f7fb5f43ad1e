# Adds one of vllm-omni's duplex models, by default `minicpm-o`:
#   docker compose -f compose.yaml -f deploy/compose.minicpm.yaml up
# docs/engines.md has the SIDECAR_ variables for Qwen3-Omni, PersonaPlex and Nemotron VoiceChat.
services:
  sidecar:
    extends: { file: deploy/model-server.yaml, service: model-server }
    build:
      args:
        # vllm-omni runs on the release of vLLM that has its own number.
        BASE: vllm/vllm-openai:v0.32.0
        # The second has MiniCPM-o's vocoder, which vllm-omni lists only among its tools for development.
        PACKAGES: vllm-omni==0.32.0rc1 step-audio2==1.0.0
    command:
      - ${SIDECAR_MODEL:-openbmb/MiniCPM-o-4_5}
      - --omni
      - --deploy-config=${SIDECAR_DEPLOY_CONFIG:-minicpmo_4_5.yaml}
      - --trust-remote-code
      - --host=0.0.0.0
      - --port=8000
    volumes:
      - sidecar:/home/stayline/.cache

  minicpm-worker:
    extends: { file: compose.yaml, service: worker }
    environment:
      STAYLINE_ENGINE: sidecar
      STAYLINE_SIDECAR_URL: ws://sidecar:8000
      STAYLINE_REF_VOICE: ${REF_VOICE:+/voices/default.wav}
      # As many as the sidecar takes.
      STAYLINE_MAX_SESSIONS: ${SIDECAR_SESSIONS:-16}
    volumes:
      - ${REF_VOICE:-/dev/null}:/voices/default.wav:ro
    depends_on:
      sidecar:
        condition: service_healthy

volumes:
  sidecar:
