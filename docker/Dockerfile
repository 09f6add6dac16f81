# From the repository's root: docker build -f docker/Dockerfile [--target laya] -t reefline .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY rules rules
COPY proxy proxy
RUN python -m venv /opt/reefline && /opt/reefline/bin/pip install --no-cache-dir -c constraints.txt '.[redis]'

FROM build AS build-laya
# Set this to PyTorch's index of CPU builds, or torch brings gigabytes of CUDA.
ARG PIP_EXTRA_INDEX_URL=""
RUN /opt/reefline/bin/pip install --no-cache-dir -c constraints.txt '.[laya]' torch==2.13.0

FROM python:3.13-slim AS base
RUN useradd --uid 10001 --no-create-home --home-dir /data reefline && install -d -o reefline -m 700 /data
ENV PATH=/opt/reefline/bin:$PATH \
    REEFLINE_HOST=0.0.0.0 \
    REEFLINE_PORT=8484 \
    REEFLINE_STATE_DIR=/data/state \
    TIKTOKEN_CACHE_DIR=/data/tiktoken \
    HF_HOME=/data/models
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8484
HEALTHCHECK --interval=15s --timeout=3s --start-period=10s CMD ["python", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', os.environ['REEFLINE_PORT']); c.request('GET', '/_reefline/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["reefline"]
CMD ["serve"]

FROM base AS laya
COPY --from=build-laya /opt/reefline /opt/reefline

FROM base AS reefline
COPY --from=build /opt/reefline /opt/reefline
