# etcd's own release, for cluster.yaml. It reads its settings from ETCD_* environment variables.
FROM debian:trixie-slim AS download
ARG VERSION=v3.7.5
ARG TARGETARCH
ADD https://github.com/etcd-io/etcd/releases/download/$VERSION/etcd-$VERSION-linux-$TARGETARCH.tar.gz /etcd.tar.gz
RUN mkdir /etcd && tar -xzf /etcd.tar.gz -C /etcd --strip-components 1 --no-same-owner

FROM debian:trixie-slim
COPY --from=download /etcd/etcd /etcd/etcdctl /etcd/etcdutl /usr/local/bin/
RUN install -d -o 10001 -g 10001 -m 700 /data
USER 10001:10001
VOLUME /data
ENTRYPOINT ["etcd"]
