# From the repository's root: docker build -f infra/deploy/Dockerfile -t toolrail .
FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/toolrail \
    && /opt/toolrail/bin/pip install --no-cache-dir --constraint requirements.txt ".[mcp,otel]"

FROM python:3.12-slim
RUN useradd --uid 10001 --no-log-init --create-home toolrail
# Its own, so that an image built from this one can `pip install` what its tools need.
COPY --from=build --chown=10001:10001 /opt/toolrail /opt/toolrail
ENV PATH=/opt/toolrail/bin:$PATH PYTHONUNBUFFERED=1
# Workers import their toolset from here.
WORKDIR /app
USER 10001:10001
ENTRYPOINT ["toolrail"]
CMD ["--help"]
