# Two images: `gateway`, which has no torch, and `worker`.
FROM python:3.11-slim AS base
RUN pip install --no-cache-dir uv && useradd --create-home stayline
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=/src/constraints.txt
WORKDIR /src
# Dependencies come before the source, so that a change to the source does not fetch them again.
COPY pyproject.toml constraints.txt ./
RUN uv pip install --requirement pyproject.toml

FROM base AS worker
# For a GPU, build with the backend that matches its driver, such as cu130.
ARG TORCH_BACKEND=cpu
RUN uv pip install --torch-backend "$TORCH_BACKEND" --requirement pyproject.toml --extra worker
COPY . .
RUN uv pip install --no-deps . && install -d -o stayline /models
ENV HF_HOME=/models
USER stayline
CMD ["stayline", "worker"]

FROM base AS gateway
COPY . .
RUN uv pip install --no-deps .
USER stayline
EXPOSE 8000
CMD ["stayline", "gateway", "--host", "0.0.0.0"]
