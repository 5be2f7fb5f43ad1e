# Any STAYLINE_ setting in a file `.env` beside this one reaches the service that it is for. See docs/deploy.md.
name: stayline

x-environment: &environment
  STAYLINE_REDIS_URL: ${STAYLINE_REDIS_URL:-redis://redis:6379}
  STAYLINE_LOG_FORMAT: ${STAYLINE_LOG_FORMAT:-json}
  STAYLINE_METRICS_HOST: ${STAYLINE_METRICS_HOST:-0.0.0.0}

# An engine's default may be 1,024 open files. The balancer needs two for each of its 8,000 connections.
x-ulimits: &ulimits
  nofile: { soft: 16384, hard: 16384 }

x-stayline: &stayline
  networks: [default, store]
  # This machine: for a Redis or a tool's backend that runs on it, and for a gateway to find its UDP port.
  extra_hosts: ["host.docker.internal:host-gateway"]
  ulimits: *ulimits
  depends_on:
    redis:
      condition: service_healthy
  init: true
  restart: unless-stopped

services:
  redis:
    image: redis:7.2
    user: redis
    command: [redis-server, --appendonly, "yes", --appendfsync, "no", --auto-aof-rewrite-percentage, "50", --rdbcompression, "no", --save, "", --maxmemory, "${REDIS_MAXMEMORY:-2gb}", --maxmemory-policy, noeviction]
    networks: [store]
    ulimits: *ulimits
    volumes:
      - redis:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  balancer:
    image: haproxy:3.0-alpine
    user: haproxy
    command: [haproxy, -db, -f, /etc/stayline/haproxy.cfg]
    volumes:
      - ./deploy/haproxy.cfg:/etc/stayline/haproxy.cfg:ro
    # This machine only, so it is safe without a key. deploy/compose.public.yaml adds TLS, and insists on a key.
    ports:
      - "127.0.0.1:${PORT:-${STAYLINE_PORT:-8000}}:8000"
    ulimits: *ulimits
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8000/readyz"]
      interval: 5s
      # It stays healthy while its gateways are replaced, or `up --wait` would fail.
      retries: 30
    restart: unless-stopped

  gateway:
    <<: *stayline
    build:
      context: .
      target: gateway
    command: [stayline, gateway]
    env_file:
      - path: .env
        required: false
    environment:
      <<: *environment
      # Where the balancer finds it. A STAYLINE_PORT in `.env` is the balancer's published port.
      STAYLINE_HOST: 0.0.0.0
      STAYLINE_PORT: 8000
      STAYLINE_API_KEY: ${STAYLINE_API_KEY:-}
      STAYLINE_ALLOW_KEYLESS: ${STAYLINE_ALLOW_KEYLESS:-true}
      # Compose starts no new container until the old ones have stopped, so the last gateway must not keep its calls.
      STAYLINE_BALANCER_URL: ${STAYLINE_BALANCER_URL:-http://balancer:8000}
      # The balancer. With a proxy of your own in front of that, it is 2.
      STAYLINE_TRUSTED_PROXIES: ${STAYLINE_TRUSTED_PROXIES:-1}
      STAYLINE_WEBRTC_ADDRESS: ${STAYLINE_WEBRTC_ADDRESS:-127.0.0.1}
      STAYLINE_WEBRTC_MAPPED_PORTS: ${WEBRTC_PORTS:-${STAYLINE_WEBRTC_MAPPED_PORTS:-8100-8131}}
      STAYLINE_GATEWAY_METRICS_PORT: ${STAYLINE_GATEWAY_METRICS_PORT:-9100}
      # The workers' secrets.
      STAYLINE_ASR_API_KEY: ""
      STAYLINE_ASR_FALLBACK_API_KEY: ""
      STAYLINE_LLM_API_KEY: ""
      STAYLINE_LLM_FALLBACK_API_KEY: ""
      STAYLINE_TTS_API_KEY: ""
      STAYLINE_TTS_FALLBACK_API_KEY: ""
      STAYLINE_ENGINE_OPTIONS: ""
      HF_TOKEN: ""
    # For WebRTC. Each gateway gets one of these.
    ports:
      - "127.0.0.1:${WEBRTC_PORTS:-${STAYLINE_WEBRTC_MAPPED_PORTS:-8100-8131}}:${STAYLINE_WEBRTC_PORT:-8000}/udp"
    volumes:
      # For STAYLINE_ARCHIVE=/calls, and for STAYLINE_AGENT=/agents.
      - calls:/calls
      - ${AGENTS_DIR:-./examples}:/agents:ro
      # Without a STAYLINE_ENCRYPTION_KEY, gateways and workers share one that is made here.
      - keys:/home/stayline/.local/share/stayline
    deploy:
      replicas: 2
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 5s
      start_period: 1m
    # Longer than --drain-delay, --drain-timeout and the last writes together.
    stop_grace_period: 30s

  worker:
    <<: *stayline
    build:
      context: .
      target: worker
    command: [stayline, worker]
    # For the variables of a plugin or a tool server.
    env_file:
      - path: worker.env
        required: false
    environment:
      <<: *environment
      STAYLINE_ENGINE: ${STAYLINE_ENGINE:-cascade}
      STAYLINE_METRICS_PORT: ${STAYLINE_METRICS_PORT:-9100}
      # Compose starts no new container until the old ones have stopped, so the last worker must not wait for a peer.
      STAYLINE_DRAIN_ALONE: ${STAYLINE_DRAIN_ALONE:-false}
      # A worker runs models, plugins and tools, so of `.env` it is given only these.
      STAYLINE_ADMISSION:
      STAYLINE_ASR_API_KEY:
      STAYLINE_ASR_FALLBACK_API_KEY:
      STAYLINE_ASR_FALLBACK_MODEL:
      STAYLINE_ASR_FALLBACK_OPTIONS:
      STAYLINE_ASR_FALLBACK_URL:
      STAYLINE_ASR_MODEL:
      STAYLINE_ASR_OPTIONS:
      STAYLINE_ASR_URL:
      STAYLINE_DETACH_GRACE:
      STAYLINE_DEVICE:
      STAYLINE_DRAIN_TIMEOUT:
      STAYLINE_ENCRYPTION_KEY:
      STAYLINE_ENGINE_OPTIONS:
      STAYLINE_FREE_SERVERS:
      STAYLINE_HEAD_START:
      STAYLINE_LANGUAGE:
      STAYLINE_LLAMA_ARGS:
      STAYLINE_LLM_API_KEY:
      STAYLINE_LLM_CONTEXT:
      STAYLINE_LLM_EXTRA_BODY:
      STAYLINE_LLM_FALLBACK_API_KEY:
      STAYLINE_LLM_FALLBACK_MODEL:
      STAYLINE_LLM_FALLBACK_URL:
      STAYLINE_LLM_FEATURES:
      STAYLINE_LLM_MODEL:
      STAYLINE_LLM_THINKING:
      STAYLINE_LLM_URL:
      STAYLINE_LOG_LEVEL:
      STAYLINE_MAX_AUDIO_REQUESTS:
      STAYLINE_MAX_IDLE:
      STAYLINE_MAX_RESPONSES:
      STAYLINE_MAX_SESSIONS:
      STAYLINE_MAX_SESSION_LENGTH:
      STAYLINE_MODEL_NAME:
      STAYLINE_PRECISION:
      STAYLINE_PRESET:
      STAYLINE_REF_AUDIO_HOSTS:
      STAYLINE_REF_VOICE:
      STAYLINE_RESUME_WINDOW:
      STAYLINE_SIDECAR_URL:
      STAYLINE_TIME_ZONE:
      STAYLINE_TOOL_MODEL:
      STAYLINE_TOOL_SERVERS:
      STAYLINE_TTS_API_KEY:
      STAYLINE_TTS_FALLBACK_API_KEY:
      STAYLINE_TTS_FALLBACK_MODEL:
      STAYLINE_TTS_FALLBACK_OPTIONS:
      STAYLINE_TTS_FALLBACK_URL:
      STAYLINE_TTS_FALLBACK_VOICE:
      STAYLINE_TTS_MODEL:
      STAYLINE_TTS_OPTIONS:
      STAYLINE_TTS_URL:
      STAYLINE_TTS_VOICE:
      STAYLINE_TURN_MODEL:
      STAYLINE_VISION_MODEL:
      STAYLINE_VLLM_ARGS:
      STAYLINE_WORKER_NUMBER:
      HF_TOKEN:
      HF_ENDPOINT:
      HF_HUB_OFFLINE:
    volumes:
      - models:/models
      - keys:/home/stayline/.local/share/stayline
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:${STAYLINE_METRICS_PORT:-9100}/readyz')"]
      interval: 5s
      timeout: 5s
      # The first start downloads the models.
      start_period: 30m
    # Longer than --drain-timeout, so that the worker is not killed while it waits for a peer.
    stop_grace_period: 70s

networks:
  # Redis has no password, so only the gateways and the workers can reach it.
  store:
    internal: true

volumes:
  redis:
  models:
  calls:
  keys:
