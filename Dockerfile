# Two images. `gateway` runs the gateway and the DICOM node, with no PyTorch, ONNX Runtime or CUDA. `runner` runs any
# role. Their user and folders are those of a Bento's image, so k8s/ takes either. docs/kubernetes.md has the commands.
ARG BASE=debian:bookworm-slim

FROM $BASE AS packages
# The fonts are for labels in other scripts than DejaVu Sans has. Pillow shapes Hindi and Thai only with FriBiDi.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates fonts-noto-cjk fonts-noto-core libfribidi0 python3-venv \
    && rm -rf /var/lib/apt/lists /var/cache/apt \
    && useradd --uid 1034 --user-group bentoml \
    && python3 -m venv /app/.venv
ENV PATH=/app/.venv/bin:$PATH LANG=C.UTF-8 PYTHONUNBUFFERED=1 BENTOML_DO_NOT_TRACK=True ORT_DISABLE_TELEMETRY=1
ENV HOME=/tmp BENTOML_HOME=/tmp/bentoml
# For a package index whose certificate has an authority of your own.
ARG PIP_CERT
COPY requirements-gateway.txt requirements-image.txt /app/
RUN pip install --no-cache-dir -c /app/requirements-image.txt -r /app/requirements-gateway.txt
WORKDIR /home/bentoml/bento/src
EXPOSE 3000
CMD ["bentoml", "serve", "service.bento:Gateway", "--host", "0.0.0.0"]

FROM packages AS gateway
COPY models models
COPY service service
# The file system is read-only, so Python could not keep what it compiles at each start.
RUN chmod -R a+rX . && python -m compileall -q service
USER 1034:1034

FROM packages AS runner
ARG PIP_CERT
RUN pip install --no-cache-dir -r /app/requirements-image.txt
COPY --from=gateway /home/bentoml/bento/src .
USER 1034:1034
