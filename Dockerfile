# docker build -t lengthwise .
# docker run -p 8001:8001 -p 8002:8002 -v "$PWD/models:/models:ro" lengthwise

# Any image with apt and glibc. Both stages use it, so the programs meet the glibc they were built on.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src

# The environment has a layer of its own, which a change to the sources does not rebuild.
ARG MICROMAMBA_RELEASE_URL
COPY environment.yml ./
COPY tools/common.sh tools/fetch-micromamba tools/setup tools/
RUN tools/setup --no-pip

COPY . .
RUN ["bash", "-ec", "source tools/common.sh; enter_environment; build \"${programs[@]}\""]
RUN tools/bundle /opt/lengthwise

FROM ${BASE}
COPY --from=build /opt/lengthwise /opt/lengthwise
ENV PATH=/opt/lengthwise/bin:$PATH
ENV LENGTHWISE_GRPC=0.0.0.0:8001 LENGTHWISE_METRICS=0.0.0.0:8002
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8001 8002
HEALTHCHECK --interval=15s --timeout=10s --start-period=2m CMD ["lengthwise-client", "status"]
ENTRYPOINT ["lengthwise"]
CMD ["serve", "/models"]
