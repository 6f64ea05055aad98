"""The FARM_* variables."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from farm.core import limits
from farm.core.errors import FarmError


def _without_login(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError("others are shown this address, so leave the login out of it")
    return url


_Shown = Annotated[HttpUrl, AfterValidator(_without_login)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FARM_", env_ignore_empty=True, frozen=True, str_strip_whitespace=True)

    home: Path | None = None
    cache: Path | None = None
    url: str | None = None
    token: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False)
    database_url: str | None = Field(default=None, repr=False)
    encryption_key: str | None = Field(default=None, repr=False, min_length=32)
    notify_url: HttpUrl | None = Field(default=None, repr=False)
    public_url: _Shown | None = None
    flower_url: _Shown | None = None
    lease_seconds: float = Field(default=30, ge=2, le=3600)
    retention_days: float = Field(default=30, ge=0, le=limits.RETENTION_DAYS)
    failed_retention_days: float | None = Field(default=None, ge=0, le=limits.RETENTION_DAYS)
    environment_gb: float = Field(default=20, ge=0, allow_inf_nan=False)
    environment_days: float = Field(default=7, gt=0, le=limits.RETENTION_DAYS)
    step_processes: int = Field(default=limits.STEP_PROCESSES, ge=16)
    step_disk_gb: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    sandbox: bool = True
    task_events: bool = True
    log_format: Annotated[Literal["text", "json"], BeforeValidator(lambda it: it.strip().lower())] = "text"

    @property
    def days_for_failed_work(self) -> float:
        given = self.failed_retention_days
        return min(3 * self.retention_days, limits.RETENTION_DAYS) if given is None else given

    @property
    def has_granted_token(self) -> bool:
        """One from `farm token create`. No farm may start with it, since that would make it the owner's."""
        from farm.core.tokens import could_be_granted

        return could_be_granted(self.token or "")


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        causes = (
            f"FARM_{str(item['loc'][0]).upper()}: {item['msg'].lower().removeprefix('value error, ')}"
            for item in error.errors()
        )
        raise FarmError("\n".join(causes)) from None
