"""Holds JSON against spec/schemas."""

import functools
import json
from urllib.parse import urldefrag, urljoin

import jsonschema

from support import ROOT

SCHEMAS = ROOT / "spec/schemas"
DOCUMENTS = {path.as_uri(): json.loads(path.read_text()) for path in SCHEMAS.rglob("*.json")}


def inlined(schema, base):
    """With each reference replaced by its target, as one more entry of `allOf`."""
    if isinstance(schema, list):
        return [inlined(each, base) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: inlined(value, base) for key, value in schema.items()
              if key not in ("$ref", "$defs", "$schema")}
    if "$ref" in schema:
        uri, pointer = urldefrag(urljoin(base, schema["$ref"]))
        target = functools.reduce(dict.__getitem__, pointer.split("/")[1:], DOCUMENTS[uri])
        result["allOf"] = [*result.get("allOf", []), inlined(target, uri)]
    return result


@functools.lru_cache(maxsize=None)
def load(name):
    uri = (SCHEMAS / f"{name}.json").as_uri()
    return inlined(DOCUMENTS[uri], uri)


def parts(schemas):
    for schema in schemas:
        yield schema
        yield from parts(schema.get("allOf", []))


def undescribed(value, schemas, path=""):
    """The keys that no schema names. The schemas allow them, for the sake of later releases."""
    schemas = list(parts(schemas))
    if isinstance(value, list):
        for item in value:
            yield from undescribed(item, [each["items"] for each in schemas if "items" in each],
                                   f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            found = [each.get("properties", {}).get(key, each.get("additionalProperties"))
                     for each in schemas]
            if any(found):
                yield from undescribed(item, filter(None, found), f"{path}.{key}")
            else:
                yield f"{path}.{key}"


def violations(name, document):
    errors = jsonschema.Draft202012Validator(load(name)).iter_errors(document)
    return sorted({f"{error.json_path}: {error.message[:200]}" for error in errors})


def assert_described(name, document):
    faults = violations(name, document) + sorted(
        {f"{key} is not described" for key in undescribed(document, [load(name)])})
    assert not faults, (name, faults)
