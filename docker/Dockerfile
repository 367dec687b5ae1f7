# Build from the repository's root: docker build -f docker/Dockerfile -t sepal .
FROM rust:1.100-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /src
COPY . .
ARG PROFILE=release
RUN cargo install --locked --profile "$PROFILE" --features cluster --path . --root /out && strip /out/bin/sepal

FROM debian:bookworm-slim
COPY --from=build /out/bin/sepal /usr/local/bin/sepal
# The default CA certificates for TLS connections to etcd and from the command-line tools.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY docker/healthcheck /usr/local/bin/sepal-healthcheck
RUN install -d -o 10001 -g 10001 -m 700 /data
# A numeric user id lets Kubernetes verify that the container does not run as root.
USER 10001:10001
ENV SEPAL_BIND=0.0.0.0 SEPAL_DIR=/data SEPAL_HTTP_PORT=9379
VOLUME /data
EXPOSE 6379 9379 16379
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["sepal-healthcheck"]
ENTRYPOINT ["sepal"]
