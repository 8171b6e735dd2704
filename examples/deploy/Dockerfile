# An app and its proxy in one container. Put this beside the app's package.json and server.js.
FROM x402-idempotency:local AS proxy

FROM node:24-bookworm-slim
COPY --from=proxy /usr/local/bin/x402-idempotency /usr/local/bin/
# This base has no roots to check the facilitator's certificate against.
COPY --from=proxy /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
WORKDIR /app
COPY package.json package-lock.json server.js ./
RUN npm ci --omit=dev && install -d -m 700 -o 1000 -g 1000 /data
USER 1000:1000
VOLUME /data
ENV X402_IDEMPOTENCY_STORE=sqlite:///data/x402.db PORT=8402
EXPOSE 8402
CMD ["x402-idempotency", "proxy", "--", "node", "server.js"]
