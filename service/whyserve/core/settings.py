"""Settings, read from WHYSERVE_* variables."""

import os
from typing import Annotated, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from whyserve.core.errors import ConfigurationError

Device = Literal["auto", "cpu", "cuda"]
Origin = Annotated[str, Field(pattern=r"^(\*|[a-z][a-z0-9+.-]*://[^/\s]+)$")]  # as a browser sends it: with no path


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WHYSERVE_", env_ignore_empty=True, frozen=True)

    models: Annotated[list[str], NoDecode] = Field(default_factory=list)  # empty: the shipped ones
    default_model: str | None = None
    device: Device = "auto"
    max_body_bytes: int = Field(default=1_100_000_000, gt=0)
    max_pixels: int = Field(default=100_000_000, gt=0)
    max_frames: int = Field(default=4096, gt=0)
    max_volume_bytes: int = Field(default=2**31, gt=0)
    max_batch: int = Field(default=32, gt=0)
    max_passes: int = Field(default=200_000, gt=0)
    memory_bytes: int = Field(default=6 * 2**30, ge=2**28)
    min_bytes_per_second: int = Field(default=8192, gt=0)
    reload_seconds: float = Field(default=1, ge=0, allow_inf_nan=False)
    decode_threads: int = Field(default=2, gt=0)
    gateway_queue: int = Field(default=256, gt=0)
    predict_queue: int = Field(default=256, gt=0)
    explain_queue: int = Field(default=16, gt=0)
    timeout: float = Field(default=600, gt=0, allow_inf_nan=False)
    predictor_url: str | None = Field(default=None, pattern=r"^https?://")
    explainer_url: str | None = Field(default=None, pattern=r"^https?://")
    api_keys: Annotated[list[SecretStr], NoDecode] = Field(default_factory=list)  # those that a server accepts
    api_key: SecretStr | None = None  # the one that --url sends
    require_keys: bool = False
    allowed_origins: Annotated[list[Origin], NoDecode] = Field(default_factory=list)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("models", "api_keys", "allowed_origins", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def read_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        causes = (f"WHYSERVE_{str(e['loc'][0]).upper()}: {e['msg']}." for e in error.errors())
        raise ConfigurationError(" ".join(causes)) from None
    if settings.require_keys and not settings.api_keys:
        raise ConfigurationError("WHYSERVE_REQUIRE_KEYS is set, but WHYSERVE_API_KEYS holds no key. Give it one.")
    return settings


def cpu_threads() -> int:
    """OMP_NUM_THREADS, which PyTorch follows too, or 0 to leave the choice to ONNX Runtime."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdecimal() else 0
