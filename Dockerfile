# docker build -t lengthwise .
# docker build -t lengthwise:cuda --target cuda .
# docker build -t lengthwise-exporter --target exporter .
# docker build -t lengthwise-exporter:cuda --target exporter --build-arg EXPORTER_DEVICE=cuda .
#
# They need BuildKit, the default since Docker 23. docs/installing.md says how to run them.

# Any x86-64 image with apt and glibc 2.34 or later.
ARG BASE=debian:bookworm-slim
ARG EXPORTER_DEVICE=cpu

# Each environment has a layer of its own, which a change to the sources does not rebuild.
FROM ${BASE} AS installer
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY environment.yml ./
COPY tools/common.sh tools/fetch-micromamba tools/
COPY tools/image/environment tools/image/network.sh tools/image/

FROM installer AS build-exporter
ARG EXPORTER_DEVICE
ARG MICROMAMBA_RELEASE_URL
RUN --mount=type=secret,id=certificates \
    tools/image/environment exporter "$EXPORTER_DEVICE" /opt/lengthwise
COPY LICENSE pyproject.toml ./
COPY python python
COPY tools/fit_torchvision.py tools/
COPY tools/wheel tools/wheel
COPY tools/image/exporter tools/image/
RUN --mount=type=secret,id=certificates tools/image/exporter /opt/lengthwise

FROM installer AS build-cuda
ARG MICROMAMBA_RELEASE_URL
RUN --mount=type=secret,id=certificates tools/image/environment server cuda /src/.cache/env
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache tools/image/server /opt/lengthwise

FROM installer AS build-cpu
ARG MICROMAMBA_RELEASE_URL
RUN --mount=type=secret,id=certificates tools/image/environment server cpu /src/.cache/env
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache tools/image/server /opt/lengthwise

# The exporter checks its result on the server's runtime, which is built against the same PyTorch.
FROM build-${EXPORTER_DEVICE} AS build-for-exporter

FROM ${BASE} AS runtime
COPY --from=installer /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN echo 'lengthwise:x:10001:10001::/nonexistent:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'lengthwise:x:10001:' >>/etc/group \
    && install --directory --owner=10001 --group=10001 /models
ENV PATH=/opt/lengthwise/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# The GPU's driver comes from the host, through NVIDIA's container toolkit.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts it here instead, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM runtime AS exporter
# Anyone may write to /cache, so that --user can match the owner of a mounted /models.
RUN install --directory --owner=10001 --group=10001 --mode=1777 /cache
COPY --from=build-exporter /opt/lengthwise /opt/lengthwise
COPY --from=build-for-exporter /src/build/lib/liblengthwise_export.so /opt/lengthwise/lib/
ENV LENGTHWISE_EXPORT_LIBRARY=/opt/lengthwise/lib/liblengthwise_export.so
# PyTorch's CUDA wheel would load the base's C++ runtime, which is too old for that library.
ENV LD_PRELOAD=/opt/lengthwise/lib/libstdc++.so.6
# PyTorch names its scratch folder after USER.
ENV HOME=/cache HF_HOME=/cache/huggingface USER=lengthwise
ENV CUDA_HOME=/opt/lengthwise/cuda LIBRARY_PATH=/opt/lengthwise/cuda/lib/stubs
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /models
ENTRYPOINT ["lengthwise-export"]
CMD ["--help"]

FROM runtime AS server
# As defaults, so that a server.yaml beats them.
ENV LENGTHWISE_DEFAULT_HTTP=0.0.0.0:8000 LENGTHWISE_DEFAULT_GRPC=0.0.0.0:8001
ENV LENGTHWISE_DEFAULT_METRICS=0.0.0.0:8002 LENGTHWISE_DEFAULT_HEALTH=127.0.0.1:8003
USER 10001:10001
EXPOSE 8000 8001 8002
# Unless this is set, Docker takes `kill -s HUP` for a stop, and restarts the container no more.
STOPSIGNAL SIGTERM
# The first success ends the start period, so a long one delays nothing.
HEALTHCHECK --interval=10s --timeout=10s --start-period=10m CMD ["lengthwise-health"]
ENTRYPOINT ["lengthwise"]
CMD ["serve", "/models"]

FROM server AS cuda
COPY --from=build-cuda /opt/lengthwise /opt/lengthwise

FROM server AS cpu
COPY --from=build-cpu /opt/lengthwise /opt/lengthwise
