# The x402-idempotency command. docs/deploying.md shows it as a sidecar, and in one container with an app.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile small --package x402-idempotency-cli

FROM debian:bookworm-slim
# Facilitators and nodes are checked against these roots.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/small/x402-idempotency /usr/local/bin/
# A new volume takes this folder's owner. The user is a number, so that Kubernetes can see that it is not root.
RUN install -d -m 700 -o 10001 -g 10001 /data
USER 10001:10001
# The store is x402.db in the working folder.
WORKDIR /data
VOLUME /data
EXPOSE 8402
ENTRYPOINT ["x402-idempotency"]
CMD ["proxy", "--listen", "0.0.0.0:8402"]
