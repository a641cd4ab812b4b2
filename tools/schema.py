"""config/schema.json, from the classes that check a config."""

from itertools import product
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from seqmill.data.corpora import FORMATS
from seqmill.engine.plan.config.corpora import CorpusKeys
from seqmill.engine.plan.config.keys import Config, ExperimentKeys, MetricKeys, MixKeys, RescoreKeys
from seqmill.families import FAMILIES, RUNNABLE_FAMILIES
from seqmill.settings import File, Settings
from tools.descriptions import description_of

Schema = dict[str, Any]


class _WithDescriptions(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Schema:
        described = super().model_schema(schema)
        for key, form in described["properties"].items():
            if description := description_of(schema["cls"], key):
                form["description"] = description
        return described


def config_schema() -> Schema:
    families = {name: family.settings for name, family in RUNNABLE_FAMILIES.items()}
    classes: list[type[Settings]] = [
        Config,
        CorpusKeys,
        ExperimentKeys,
        MetricKeys,
        RescoreKeys,
        File,
    ]
    classes += [MixKeys, *FORMATS.values(), *families.values()]
    references, found = models_json_schema(
        [(cls, "validation") for cls in classes], schema_generator=_WithDescriptions
    )
    definitions = {name: _lenient(schema) for name, schema in found["$defs"].items()}

    def take(cls: type[Settings]) -> Schema:
        return definitions.pop(references[cls, "validation"]["$ref"].rpartition("/")[2])[
            "properties"
        ]

    definitions["File"] = {"anyOf": [{"type": "string"}, definitions["File"]]}
    formats = {name: take(cls) for name, cls in FORMATS.items()}
    own_class = {"type": "string", "pattern": "^[\\w.]+:[\\w.]+$"}
    format_names = [{"enum": list(FORMATS)}, own_class]
    format_key = {"format": {"anyOf": format_names, "description": "How the files are read."}}
    corpus_keys = take(CorpusKeys)
    part = {"$ref": "#/$defs/Part"}
    parts = {"type": "array", "items": part}
    corpus_keys["parts"] = parts | {"description": corpus_keys["parts"]["description"]}
    corpus_keys["splits"] = {
        "description": corpus_keys["splits"]["description"],
        "type": "object",
        "additionalProperties": {"anyOf": [part, parts]},
    }
    definitions["Part"] = _one_of_kinds("format", format_key, formats, definitions)
    experiment_keys = take(ExperimentKeys)
    experiment_keys["family"] = {
        "description": experiment_keys["family"]["description"],
        "anyOf": [{"enum": list(FAMILIES)}, own_class],
    }
    sections = {name: take(cls) for name, cls in families.items()}
    of_every_family = {"score": take(MetricKeys), "decode": take(RescoreKeys)}
    of_every_family["train"] = {"mix": references[MixKeys, "validation"]}
    for properties, (key, more) in product(sections.values(), of_every_family.items()):
        shared = properties.get(key, {"$ref": ""})["$ref"].rpartition("/")[2]
        own = definitions.get(shared, {"type": ["object", "null"], "additionalProperties": False})
        properties[key] = own | {"properties": own.get("properties", {}) | more}
    sections = {
        name: _of_any_task(
            [sections[each.name] for each in (family, *family.subfamilies) if each.name in sections]
        )
        for name, family in FAMILIES.items()
    }

    config = take(Config)
    config["corpora"]["additionalProperties"] = _one_of_kinds(
        "format", format_key | corpus_keys, formats, definitions, is_closed=False
    )
    config["experiments"]["additionalProperties"] = _one_of_kinds(
        "family", experiment_keys, sections, definitions
    )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A seqmill config",
        "type": "object",
        "properties": config,
        "additionalProperties": False,
        "$defs": definitions,
    }


def _of_any_task(tasks: list[Schema]) -> Schema:
    """The keys of a family whose task follows from the corpus, which a schema cannot know."""
    forms: dict[str, list[Schema]] = {}
    for properties in tasks:
        for key, form in properties.items():
            if form not in forms.setdefault(key, []):
                forms[key].append(form)
    return {key: each[0] if len(each) == 1 else {"anyOf": each} for key, each in forms.items()}


def _one_of_kinds(
    key: str, common: Schema, kinds: dict[str, Schema], definitions: Schema, is_closed: bool = True
) -> Schema:
    """An object whose further keys depend on `key`. Where that is inherited, any kind's will do."""
    cases, any_kind = [], []
    for name, properties in kinds.items():
        definitions[f"{key}-{name}"] = {"properties": properties}
        any_kind.append(reference := {"$ref": f"#/$defs/{key}-{name}"})
        closed = {"propertyNames": {"enum": [*common, *properties]}} if is_closed else {}
        named = {"properties": {key: {"const": name}}, "required": [key]}
        cases.append({"if": named, "then": {"allOf": [reference], **closed}})
    cases.append({"if": {"required": [key]}, "else": {"anyOf": any_kind}})
    return {"type": "object", "properties": common, "allOf": cases}


def _lenient(schema: Schema) -> Schema:
    """Any key may be inherited, any section null, and any text written as a number."""
    schema = {key: value for key, value in schema.items() if key not in ("title", "required")}
    if "properties" in schema:
        schema["type"] = ["object", "null"]
        schema["properties"] = {key: _lenient(each) for key, each in schema["properties"].items()}
    elif schema.get("type") == "string" and "enum" not in schema:
        schema["type"] = ["string", "number"]
    if "anyOf" in schema:
        schema["anyOf"] = list(map(_lenient, schema["anyOf"]))
    if isinstance(schema.get("items"), dict):
        schema["items"] = _lenient(schema["items"])
    if "newDefault" in schema:
        schema["default"] = schema.pop("newDefault")
    if isinstance(schema.get("default"), dict):  # Each of a section's keys shows its own.
        del schema["default"]
    return schema
