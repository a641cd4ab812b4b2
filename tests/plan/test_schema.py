import json

import pytest
from jsonschema import Draft202012Validator

from seqmill.engine.plan.config.source import read_config
from tests.project import CHECKOUT
from tools.reference import settings_reference
from tools.schema import config_schema

SCHEMA = json.loads((CHECKOUT / "config" / "schema.json").read_bytes())


def test_the_generated_files_are_current():
    assert config_schema() == SCHEMA, "run `make reference`"
    Draft202012Validator.check_schema(SCHEMA)
    reference = (CHECKOUT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert settings_reference() == reference, "run `make reference`"


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("config/**/*.yaml")), ids=lambda p: p.name)
def test_every_recipe_fits_the_schema(path):
    Draft202012Validator(SCHEMA).validate(read_config(path))


@pytest.mark.parametrize(
    "config",
    [
        {"experiment": {}},
        {"experiments": {"a": {"family": "transfomer"}}},
        {"experiments": {"a": {"family": "transformer", "features": {}}}},
        {"experiments": {"a": {"family": "transformer", "model": {"wdith": 8}}}},
        {"experiments": {"a": {"extends": "b", "train": {"epochs": -1}}}},
        {"corpora": {"a": {"format": "parallel-text", "source": {"ulr": "x"}}}},
        {"corpora": {"a": {"splits": {"dev": {"format": "parallel-text", "sorce": "x"}}}}},
    ],
)
def test_the_schema_finds_slips(config):
    assert not Draft202012Validator(SCHEMA).is_valid(config)
