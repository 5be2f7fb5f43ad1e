# Serves https://PUBLIC_HOST on every address, and only with a key. See docs/deploy.md.
#   docker compose -f compose.yaml -f deploy/compose.public.yaml up
services:
  tls:
    build:
      context: deploy/tls
      dockerfile: Dockerfile
    command: [caddy, run, --config, /etc/stayline/Caddyfile, --adapter, caddyfile]
    environment:
      PUBLIC_HOST: ${PUBLIC_HOST:?a public server needs its host name, such as voice.example.com}
      # The certificate comes from here, and is renewed in time, unless TLS_CERTIFICATE names a file.
      ACME_DIRECTORY: ${ACME_DIRECTORY:-https://acme-v02.api.letsencrypt.org/directory}
      GIVEN_CERTIFICATE: ${TLS_CERTIFICATE:+tls /given/certificate.pem /given/key.pem}
    ports:
      - "${HTTPS_PORT:-443}:443"
      # Only redirects to HTTPS, and answers the certificate authority.
      - "${HTTP_PORT:-80}:80"
    volumes:
      - certificates:/certificates
      - { type: bind, source: "${TLS_CERTIFICATE:-/dev/null}", target: /given/certificate.pem, read_only: true }
      - { type: bind, source: "${TLS_KEY:-${TLS_CERTIFICATE:-/dev/null}}", target: /given/key.pem, read_only: true }
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:2020"]
      interval: 5s
    ulimits:
      nofile: { soft: 16384, hard: 16384 }
    restart: unless-stopped

  gateway:
    environment:
      STAYLINE_API_KEY: ${STAYLINE_API_KEY:?a public server needs a key, such as one from 'openssl rand -hex 24'}
      STAYLINE_ALLOW_KEYLESS: "false"
      # `tls` and the balancer.
      STAYLINE_TRUSTED_PROXIES: ${STAYLINE_TRUSTED_PROXIES:-2}
      # A gateway does not start if this name has no address, or only a loopback one.
      STAYLINE_WEBRTC_ADDRESS: ${STAYLINE_WEBRTC_ADDRESS:-${PUBLIC_HOST:-}}
    ports: !override
      - "${WEBRTC_PORTS:-${STAYLINE_WEBRTC_MAPPED_PORTS:-8100-8131}}:${STAYLINE_WEBRTC_PORT:-8000}/udp"

volumes:
  certificates:
