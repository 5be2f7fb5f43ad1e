name: stayline

x-stayline: &stayline
  environment:
    STAYLINE_REDIS_URL: redis://redis:6379
  depends_on:
    redis:
      condition: service_healthy
  init: true
  restart: unless-stopped

services:
  redis:
    image: redis:7.2
    command: redis-server --appendonly yes --appendfsync no --save "" --maxmemory 2gb --maxmemory-policy noeviction
    volumes:
      - redis:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  gateway:
    <<: *stayline
    build:
      context: .
      target: gateway
    # Loopback only, because this gateway has no API key.
    ports:
      - "127.0.0.1:8000:8000"
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 5s
    stop_grace_period: 15s

  worker:
    <<: *stayline
    build:
      context: .
      target: worker
    volumes:
      - models:/models
    # Longer than --drain-timeout, so that the worker is not killed while it waits for a peer.
    stop_grace_period: 70s

volumes:
  redis:
  models:
