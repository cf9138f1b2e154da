# The CPU image, for amd64 and arm64. The worker is mounted at run time, not baked in.
ARG BASE_IMAGE=python:3.12.11-slim-bookworm
FROM ${BASE_IMAGE}
USER root

# jemalloc is here for the remedy of that name.
RUN apt-get update \
 && (apt-get install -y --no-install-recommends libtcmalloc-minimal4t64 2>/dev/null \
     || apt-get install -y --no-install-recommends libtcmalloc-minimal4) \
 && apt-get install -y --no-install-recommends libjemalloc2 \
 && rm -rf /var/lib/apt/lists/*

ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
# Slim images ship the standard library without bytecode, and trials cannot write any.
RUN python3 -m venv /opt/venv \
 && pip install --no-cache-dir uv==0.13.15 \
 && python -m compileall -q -x '/tests?/|lib2to3|site-packages' \
      "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

ARG TENSORFLOW=2.22.0
ARG PINS=pins/tensorflow-2.22.txt
COPY ${PINS} /opt/pins.txt
# tensorflow-cpu is the smaller download, but exists for x86_64 only.
RUN case "$(uname -m)" in x86_64) name=tensorflow-cpu ;; *) name=tensorflow ;; esac \
 && uv pip install --constraints /opt/pins.txt "${name}==${TENSORFLOW}" pyarrow psutil

# Trials start sooner with it. If TensorFlow cannot be imported, it is they that should say so.
COPY jobs/tfjobs_worker/bytecode.py /opt/
RUN python -I /opt/bytecode.py || true

# A bare name resolves on every architecture.
ENV LD_PRELOAD=libtcmalloc_minimal.so.4
