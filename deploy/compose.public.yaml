# Serves on every address, and only with a key. Put TLS in front of it: see docs/deploy.md.
services:
  balancer:
    ports: !override
      - "${PORT:-8000}:8000"

  gateway:
    environment:
      STAYLINE_API_KEY: ${STAYLINE_API_KEY:?a public server needs a key, such as one from 'openssl rand -hex 24'}
      STAYLINE_ALLOW_KEYLESS: "false"
      STAYLINE_WEBRTC_ADDRESS: ${WEBRTC_HOST:-127.0.0.1}:${WEBRTC_PORTS:-8100-8131}
    ports: !override
      - "${WEBRTC_PORTS:-8100-8131}:8000/udp"
