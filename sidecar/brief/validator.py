"""A program: reads [schema, value] and prints how the value misfits.

It is a process of its own, since a schema's regular expression can take for ever.
"""

import json
import re
import sys
from functools import lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from regress import Regex, RegressError


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Regex:
    """As ECMA-262 reads it, which is JSON Schema's dialect. Raises RegressError."""
    try:
        return Regex(pattern, "u")
    except RegressError:
        # Without the flag, needless escapes such as `\_` pass. But these would silently stand for their letters.
        if {"A", "Z", "z", "p", "P"}.intersection(re.findall(r"\\(.)", pattern)):
            raise
        return Regex(pattern)


def misfits(schema: Any, value: Any) -> list[str]:
    validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())  # it fetches nothing
    errors = (best_match([each]) for each in islice(validator.iter_errors(value), 10))
    # A message begins with the value, which may be long, and ends with what is wrong.
    return [f"{each.json_path[:200]}: {'…' * (len(each.message) > 300)}{each.message[-300:]}" for each in errors]


if __name__ == "__main__":
    # Four keywords match patterns, each with `re.search`, and jsonschema has no setting for the dialect.
    re.search = lambda pattern, text: compiled(pattern).find(text)  # type: ignore[assignment]
    print(json.dumps(misfits(*json.load(sys.stdin))))
