# Caddy's image runs as root. This is that image with a user of its own.
FROM caddy:2.10
RUN mkdir /certificates && chown 10001 /certificates
ENV XDG_DATA_HOME=/certificates XDG_CONFIG_HOME=/tmp
COPY Caddyfile /etc/stayline/
USER 10001
