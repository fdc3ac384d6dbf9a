"""The base of every model that is read from a file that a person wrote."""

from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from sidecar.base.errors import unknown


class Settings(BaseModel):
    """Frozen, and strict about keys: a typo must never be a setting that silently does nothing."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                raise ValueError(f"{key} cannot be true or false")
        return data


def one_of(what: str, words: tuple[str, ...], **synonyms: str) -> BeforeValidator:
    """Accept these words in any case, and name the nearest for any other."""

    def spelled(value: Any) -> str:
        word = value.strip().lower() if isinstance(value, str) else ""
        word = synonyms.get(word, word)
        if word not in words:
            raise ValueError(unknown(what, value, words))
        return word

    return BeforeValidator(spelled)
