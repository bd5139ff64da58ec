"""Settings: `newsstand.toml` in the home directory, overridden by `NEWSSTAND_*` variables.

The variable for `url` under `[store]` is `NEWSSTAND_STORE_URL`, and so on.
"""

import os
import tomllib
from collections.abc import Mapping
from datetime import tzinfo
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field, structs

from newsstand.errors import InvalidInputError
from newsstand.settings.ads import AdSettings
from newsstand.settings.api import ApiSettings
from newsstand.settings.deployment import BrokerSettings, StoreSettings
from newsstand.settings.environment import read_variable
from newsstand.settings.feed import FeedSettings
from newsstand.settings.maintenance import PollSettings, RetentionSettings, ScheduleSettings
from newsstand.settings.section import SettingsSection
from newsstand.settings.training import BlendSettings, EncoderSettings, UserModelSettings
from newsstand.timestamps import load_zone


class Settings(SettingsSection, frozen=True):
    """The top-level settings and one field per section."""

    home: str = "~/.newsstand"
    """The directory for this file, the embedded store and the models."""
    admin_key: str = ""
    """A key with every scope. If empty, one is generated on first start and shown once."""
    models_url: str = ""
    """A shared directory or object-store URL for model files. If empty, `models/` in `home`."""
    timezone: str = "UTC"
    """The newsroom's time zone, such as `Europe/Oslo`, for the console, commands and rules."""
    store: StoreSettings = field(default_factory=StoreSettings)
    broker: BrokerSettings = field(default_factory=BrokerSettings)
    api: ApiSettings = field(default_factory=ApiSettings)
    feed: FeedSettings = field(default_factory=FeedSettings)
    ads: AdSettings = field(default_factory=AdSettings)
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    reader: UserModelSettings = field(default_factory=UserModelSettings)
    blend: BlendSettings = field(default_factory=BlendSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)
    poll: PollSettings = field(default_factory=PollSettings)

    def __post_init__(self) -> None:
        self.get_zone()

    def get_zone(self) -> tzinfo:
        """Return the zone that `timezone` names."""
        return load_zone(self.timezone, "timezone")

    @property
    def home_directory(self) -> Path:
        """The absolute path of `home`."""
        return Path(self.home).expanduser().absolute()

    def with_overrides(self, overrides: Mapping[str, Any]) -> "Settings":
        """Return a validated copy, as in `with_overrides({"feed": {"lifetime_hours": 24}})`."""
        values = msgspec.to_builtins(self)
        for name, override in overrides.items():
            is_section = isinstance(override, Mapping) and isinstance(values.get(name), dict)
            values[name] = {**values[name], **override} if is_section else override
        try:
            return msgspec.convert(values, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidInputError(f"Setting: {error}; see docs/settings.md") from error


def load_settings(environment: Mapping[str, str] = os.environ) -> Settings:
    """Return the defaults, overridden by `newsstand.toml` and then by `environment`."""
    home = read_variable(environment, "NEWSSTAND_HOME") or Settings().home
    path = Settings(home=home).home_directory / "newsstand.toml"
    try:
        file_values = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise InvalidInputError(f"{path} is not UTF-8 TOML: {error}") from error
    settings = Settings().with_overrides(file_values)
    overrides: dict[str, Any] = {"home": home}
    for variable, (section, name, current_value) in get_environment_variables(settings).items():
        if text := read_variable(environment, variable):
            target = overrides.setdefault(section, {}) if section else overrides
            target[name] = _parse_variable(variable, text, current_value)
    return settings.with_overrides(overrides)


def get_environment_variables(settings: Settings) -> dict[str, tuple[str, str, object]]:
    """Return each setting's (section, name, current value), by environment variable."""
    variables: dict[str, tuple[str, str, object]] = {}
    for field_name, field_value in structs.asdict(settings).items():
        if isinstance(field_value, SettingsSection):
            for name, value in structs.asdict(field_value).items():
                variables[f"NEWSSTAND_{field_name}_{name}".upper()] = field_name, name, value
        else:
            variables[f"NEWSSTAND_{field_name}".upper()] = "", field_name, field_value
    return variables


def _parse_variable(variable: str, text: str, current_value: object) -> object:
    if isinstance(current_value, tuple):
        return [part.strip() for part in text.split(",")]
    if isinstance(current_value, dict):
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            raise InvalidInputError(f"{variable} must be a JSON object: {error}") from error
    return text
