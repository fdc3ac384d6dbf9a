"""The circuit's profile and thresholds."""

from typing import Annotated, Literal, get_args

from pydantic import PositiveInt

from sidecar.base.settings import Settings, one_of

Profile = Literal["balanced", "strict", "off"]


class CircuitSettings(Settings):
    profile: Annotated[Profile, one_of("circuit profile", get_args(Profile))] = "balanced"
    repeated_delegation: PositiveInt = 2
