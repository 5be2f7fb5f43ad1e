# vLLM's images run as root. This is one of them with a user of its own.
ARG BASE=vllm/vllm-openai:v0.36.0
FROM $BASE
# Python packages that the model needs and the image lacks.
ARG PACKAGES=""
RUN if [ -n "$PACKAGES" ]; then uv pip install --system --no-cache $PACKAGES; fi
RUN useradd --create-home --uid 10001 stayline && install -d -o stayline /home/stayline/.cache
USER 10001
WORKDIR /home/stayline
ENTRYPOINT ["vllm", "serve"]
