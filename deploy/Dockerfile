# From the top of the repository:
#   docker build -f deploy/Dockerfile -t highwater-exporter .
#   docker build -f deploy/Dockerfile -t highwater-demo --target demo .

FROM rust:1.95-bookworm AS source
WORKDIR /src
COPY . .

FROM source AS build-exporter
RUN cargo build --release --locked -p highwater-exporter

FROM source AS build-demo
RUN cargo build --release --locked -p highwater-demo

# The sample trainer. It has no CUDA support, and trains on the CPU.
FROM debian:bookworm-slim AS demo
COPY --from=build-demo /src/target/release/highwater-demo /usr/local/bin/
USER 1000:1000
ENTRYPOINT ["highwater-demo"]

# The exporter needs glibc, to load the NVML library that the NVIDIA container runtime mounts.
FROM debian:bookworm-slim AS exporter
COPY --from=build-exporter /src/target/release/highwater-exporter /usr/local/bin/
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
# A new volume that is mounted here gets this owner.
RUN install -d -o 65534 -g 65534 /var/lib/highwater-exporter
ENV STATE_DIRECTORY=/var/lib/highwater-exporter
USER 65534:65534
EXPOSE 10090
# Any --web.listen-address among the arguments replaces this one.
ENTRYPOINT ["highwater-exporter", "--web.listen-address=:10090"]
