# From the top of a clone: docker build -f examples/deploy/docker/Dockerfile -t stator .
# ONNX Runtime needs glibc, so Alpine will not do.
ARG BASE=node:24-bookworm-slim

FROM ${BASE} AS build
WORKDIR /build
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build \
 && npm prune --omit=dev --ignore-scripts \
 && node scripts/keep-platform.mjs \
 && mkdir image \
 && mv LICENSE dist mesh.schema.json node_modules package.json proto image/

FROM ${BASE}
COPY --from=build /build/image /opt/stator
RUN ln -s /opt/stator/dist/cli/main.js /usr/local/bin/stator \
 && install -d -o 1000 -g 1000 /cache
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
ENV NODE_ENV=production XDG_CACHE_HOME=/cache STATOR_HOST=0.0.0.0 STATOR_METRICS_PORT=9400
VOLUME /cache
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=20m \
  CMD ["node", "-e", "fetch(`http://127.0.0.1:${process.env.STATOR_METRICS_PORT}/health`).then(({ ok }) => process.exit(ok ? 0 : 1))"]
# With no shell or npm in between, SIGTERM reaches Stator and starts its drain.
ENTRYPOINT ["stator"]
CMD ["up"]
