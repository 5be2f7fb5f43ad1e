# Two images: `gateway`, which has no torch, and `worker`.
FROM python:3.11-slim AS base
RUN useradd --create-home --uid 10001 stayline && install -d -o stayline /models /calls \
    /home/stayline/.local /home/stayline/.local/share /home/stayline/.local/share/stayline
RUN pip install --no-cache-dir uv
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /src
# Dependencies come before the source, so that a change to the source does not fetch them again.
COPY pyproject.toml constraints.txt ./
RUN uv pip install --constraint constraints.txt --requirement pyproject.toml

FROM base AS worker
# Empty for PyPI's own wheels, which are those for CUDA 13, or cu126 for CUDA 12.
ARG TORCH_BACKEND=cpu
# Further packages, such as livekit-plugins-gladia.
ARG PLUGINS=
COPY scripts/install.py scripts/
COPY worker/stayline_worker/inference/gpu/nvidia.py worker/stayline_worker/inference/gpu/
RUN python scripts/install.py uv "$TORCH_BACKEND" --requirement pyproject.toml --extra worker --extra hosted $PLUGINS
COPY . .
RUN uv pip install --no-deps .
ENV HF_HOME=/models
USER 10001
CMD ["stayline", "worker"]

FROM base AS gateway
RUN uv pip install --constraint constraints.txt --requirement pyproject.toml --extra webrtc
COPY . .
RUN uv pip install --no-deps .
ENV STAYLINE_HOST=0.0.0.0
USER 10001
EXPOSE 8000 8000/udp
CMD ["stayline", "gateway"]
