# From the top of the repository: docker build -f deploy/Dockerfile -t gpulane .
# A worker's image needs what its tests need: set BASE to a Debian 12 or Ubuntu 24.04 image that
# has the CUDA or ROCm runtime.
ARG BASE=debian:bookworm-slim

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /usr/local

FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/gpulane gpulane
COPY --from=build /usr/local/bin/gpulane /usr/local/bin/gpulane
ENV GPULANE_DATA_DIR=/var/lib/gpulane NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /var/lib/gpulane
EXPOSE 7480
# tini passes SIGTERM to gpulane alone, which lets its tests finish.
ENTRYPOINT ["tini", "--", "gpulane"]
CMD ["--help"]
