"""Stands in for pydantic where that is missing: settings that take their values on trust."""

from types import UnionType
from typing import ClassVar, Union, get_args, get_origin, get_type_hints

PositiveFloat = NonNegativeFloat = float
PositiveInt = NonNegativeInt = int
ValidationError = ValueError


def __getattr__(name):
    """Validators and constraints, as annotations or as decorators, do nothing."""
    if name.startswith("_"):
        raise AttributeError(name)
    return lambda *arguments, **options: lambda decorated: decorated


class BaseModel:
    def __init_subclass__(cls):
        hints = get_type_hints(cls).items()
        cls.model_fields = {name: hint for name, hint in hints if get_origin(hint) is not ClassVar}

    def __init__(self, **values):
        self.model_fields_set = set(values)
        for name, value in values.items():
            setattr(self, name, _converted(value, self.model_fields[name]))

    @classmethod
    def model_validate(cls, values, context=None):
        return cls(**values)

    def __iter__(self):
        return ((name, getattr(self, name)) for name in self.model_fields)

    def model_dump(self, exclude_defaults=False):
        defaults = type(self) if exclude_defaults else None
        return {name: value for name, value in self if value != getattr(defaults, name, ...)}

    def model_copy(self, update=None):
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | (update or {}))


def _converted(value, hint):
    """Sections from dicts, tuples from lists, and numbers such as 3e-4, which YAML 1.1 leaves."""
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    for kind in kinds:
        if isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, BaseModel):
            return kind(**value)
        if isinstance(value, list) and get_origin(kind) is tuple:
            return tuple(_converted(item, get_args(kind)[0]) for item in value)
        if type(value) in (str, int) and kind is float:
            return float(value)
    return value
