# Takes SIP calls, from a trunk or a softphone:  docker compose -f compose.yaml -f deploy/compose.sip.yaml up
services:
  asterisk:
    build:
      context: deploy/asterisk
      dockerfile: Dockerfile
    command: [/opt/stayline/start.sh, asterisk]
    environment:
      STAYLINE_ASTERISK_PASSWORD: &password ${STAYLINE_ASTERISK_PASSWORD:?Asterisk needs a password, such as one from 'openssl rand -hex 24'}
      SIP_PHONE_PASSWORD: ${SIP_PHONE_PASSWORD:-}
      SIP_TRUNK_HOST: ${SIP_TRUNK_HOST:-}
      SIP_TRUNK_USER: ${SIP_TRUNK_USER:-}
      SIP_TRUNK_PASSWORD: ${SIP_TRUNK_PASSWORD:-}
      SIP_TRUNK_NETWORKS: ${SIP_TRUNK_NETWORKS:-}
      SIP_PUBLIC_ADDRESS: ${SIP_PUBLIC_ADDRESS:-127.0.0.1}
      # For the gateways alone: this port is not published.
      ARI_LISTEN: 0.0.0.0:8088
      RTP_PORTS: ${RTP_PORTS:-10000-10199}
    # This machine only, unless SIP_BIND is 0.0.0.0.
    ports:
      - "${SIP_BIND:-127.0.0.1}:5060:5060/udp"
      - "${SIP_BIND:-127.0.0.1}:${RTP_PORTS:-10000-10199}:${RTP_PORTS:-10000-10199}/udp"
    depends_on: [balancer]
    healthcheck:
      test: ["CMD", "asterisk", "-C", "/tmp/asterisk/asterisk.conf", "-rx", "core waitfullybooted"]
      interval: 10s
    ulimits:
      nofile: { soft: 16384, hard: 16384 }
    init: true
    restart: unless-stopped

  gateway:
    environment:
      STAYLINE_ASTERISK_PASSWORD: *password
      STAYLINE_ASTERISK_API_URL: ${STAYLINE_ASTERISK_API_URL:-http://asterisk:8088}
      STAYLINE_ALLOW_DIAL: ${STAYLINE_ALLOW_DIAL:-}
      STAYLINE_PHONE_FILE: /etc/stayline/phone.yaml
    volumes:
      - type: bind
        source: ${PHONE_FILE:-${STAYLINE_PHONE_FILE:-examples/phone.yaml}}
        target: /etc/stayline/phone.yaml
        read_only: true
