# From the repository's root: docker build -f deploy/Dockerfile -t hubq:0.1.0 .
ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY dispatcher dispatcher
COPY history_server history_server
COPY manager manager
COPY worker_agent worker_agent
RUN python -m venv /opt/hubq && /opt/hubq/bin/pip install --no-cache-dir --constraint constraints.txt '.[history]'

FROM $BASE
COPY --from=build /opt/hubq /opt/hubq
ENV PATH=/opt/hubq/bin:$PATH HOME=/tmp
# A new Docker volume takes the owner of the folder that it is mounted on.
RUN install -d -o 65532 -g 65532 /var/lib/hubq
USER 65532:65532
CMD ["hubq", "--help"]
