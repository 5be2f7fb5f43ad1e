# Adds the model `minicpm-o`:  REF_VOICE=./voice.wav docker compose -f compose.yaml -f deploy/compose.minicpm.yaml up
services:
  sidecar:
    extends: { file: deploy/model-server.yaml, service: model-server }
    build:
      args:
        BASE: vllm/vllm-omni:v0.30.0
        # The vocoder's code, which vllm-omni lists only among its tools for development.
        PACKAGES: step-audio2==1.0.0
    command: [openbmb/MiniCPM-o-4_5, --omni, --trust-remote-code, --host, 0.0.0.0, --port, "8000"]
    volumes:
      - sidecar:/home/stayline/.cache

  minicpm-worker:
    extends: { file: compose.yaml, service: worker }
    environment:
      STAYLINE_ENGINE: minicpm-o
      STAYLINE_SIDECAR_URL: ws://sidecar:8000
      STAYLINE_REF_VOICE: /voices/default.wav
      # As many as the sidecar takes.
      STAYLINE_MAX_SESSIONS: 4
    volumes:
      - ${REF_VOICE:?name a sound file with the voice to speak in}:/voices/default.wav:ro
    depends_on:
      sidecar:
        condition: service_healthy

volumes:
  sidecar:
