"""A program: reads [schema, value] and prints how the value misfits.

It is a process of its own, since a schema's regular expression can take for ever.
"""

import json
import sys
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry


def misfits(schema: Any, value: Any) -> list[str]:
    validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())  # it fetches nothing
    errors = (best_match([each]) for each in islice(validator.iter_errors(value), 10))
    # A message begins with the value, which may be long, and ends with what is wrong.
    return [f"{each.json_path[:200]}: {'…' * (len(each.message) > 300)}{each.message[-300:]}" for each in errors]


if __name__ == "__main__":
    print(json.dumps(misfits(*json.load(sys.stdin))))
