"""The settings of docs/telemetry.md."""

from pydantic import Field

from ..settings import Settings


class MetricsSettings(Settings):
    """Where a worker serves its metrics and its health."""

    metrics_port: int | None = Field(default=None, ge=1, le=65_535)
    metrics_host: str = "127.0.0.1"
