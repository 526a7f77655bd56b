# The binary links glibc, so the runtime base's must be at least as new as the build base's.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin berth --target-dir /target

FROM ${RUNTIME_IMAGE}
COPY --from=build /target/release/berth /usr/local/bin/berth
COPY LICENSE /usr/share/doc/berth/LICENSE
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10259
ENTRYPOINT ["/usr/local/bin/berth"]
CMD ["run"]
