# No stable Debian has an Asterisk with chan_websocket's JSON mode, which needs 20.18, 22.8 or 23.2.
FROM debian:unstable-slim
RUN apt-get update && apt-get install -y --no-install-recommends asterisk && rm -rf /var/lib/apt/lists
RUN useradd --uid 10001 stayline
COPY start.sh extensions.conf /opt/stayline/
USER 10001
CMD ["/opt/stayline/start.sh", "asterisk"]
