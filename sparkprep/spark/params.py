"""Parameters of `pyspark.ml` in a line each, with their checks, getters and setters, and how they are saved."""

from __future__ import annotations

import dataclasses
import inspect
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, get_args

import pyspark
from pyspark.ml.param import Param, Params
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLWriter,
)
from pyspark.sql.utils import is_remote

from sparkprep.assets.base import Asset
from sparkprep.corpus.protocol import Fusable
from sparkprep.dataset.pipeline_files import plan_file
from sparkprep.errors import ParameterError, shorten
from sparkprep.options import REQUIRED, Rule, settings_of

T = TypeVar("T")
P = TypeVar("P", bound="Parameters")


class Option(Param[T]):
    """A stage's parameter: a `pyspark.ml` `Param` with a default and allowed values. Declare one with `option`."""

    def __init__(self, doc: str, default: Any, limits: dict[str, Any]) -> None:
        super().__init__(Params._dummy(), "", doc)
        self.default, self.limits = default, limits

    def attach(self, owner: type, name: str, type_: Any) -> None:
        self.name, self.rule = name, Rule.of(type_, **self.limits)
        title = name[0].upper() + name[1:]

        def get(stage: Parameters) -> Any:
            return stage.getOrDefault(name)

        def set_(stage: P, value: Any) -> P:
            return stage.setParams(**{name: value})

        for verb, method in (("get", get), ("set", set_)):
            method.__name__, method.__doc__ = verb + title, self.doc
            setattr(owner, method.__name__, method)

    def _copy_new_parent(self, parent: Any) -> Param[T]:
        param, rule = super()._copy_new_parent(parent), self.rule
        param.typeConverter = partial(rule.check, f"{type(parent).__name__}: {self.name}")
        return param


def option(
    doc: str,
    default: Any = REQUIRED,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    one_of: Sequence[Any] = (),
) -> Any:
    """Declare a stage's parameter: `length: Option[int] = option("Length of every row.", at_least=1)`.

    The annotation gives its type, and without a `default` it is required. The stage gets a getter and a
    setter for it, and refuses a value outside `at_least`, `at_most` or `one_of`.
    """
    return Option(doc, default, {"at_least": at_least, "at_most": at_most, "one_of": tuple(one_of)})


class Parameters(Params):
    """Takes its options, and the assets that `assets` names, as keyword arguments."""

    assets: ClassVar[dict[str, type[Asset]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if isinstance(declared := vars(cls).get(name), Option):
                declared.attach(cls, name, get_args(annotation)[0])
        keyword, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        defaults = {name: each.default for name, each in cls.options().items()} | dict.fromkeys(cls.assets)
        cls.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(name, keyword, default=empty if default is REQUIRED else default)
                for name, default in defaults.items()
            ]
        )

    @classmethod
    def declare(cls, kernel: type, plain_fields: bool = True) -> None:
        """Give the class an option or an asset for each of the kernel's fields that it lacks."""
        names = {field.name for field in dataclasses.fields(kernel)} - set(cls.assets)
        lacking = {name for name in names if not hasattr(cls, camel_case(name))}
        for each in settings_of(kernel) if lacking else []:
            if each.name not in lacking:
                continue
            if isinstance(kind := each.rule.kinds[0], type) and Asset in kind.__mro__:
                cls.assets = cls.assets | {each.name: kind}
            elif each.help or plain_fields:
                name, limits = camel_case(each.name), vars(each.rule).copy()
                default = list(each.default) if isinstance(each.default, tuple) else each.default
                type_ = limits.pop("type")
                setattr(cls, name, Option(each.help or f"The kernel's {each.name}.", default, limits))
                getattr(cls, name).attach(cls, name, type_)

    @classmethod
    def options(cls) -> dict[str, Option[Any]]:
        """In the order of their declaration, the class's own first."""
        names = [
            name for base in cls.__mro__ for name, each in vars(base).items() if isinstance(each, Option)
        ]
        first = [name for name in ("inputCol", "inputCols", "outputCol") if name in names]
        return {name: getattr(cls, name) for name in first + names}

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(**{n: o.default for n, o in self.options().items() if o.default is not REQUIRED})
        vars(self).update(dict.fromkeys(self.assets))
        self.setParams(**values)

    if TYPE_CHECKING:  # Options, getters and setters are made with the class, where no checker sees them.

        def __getattr__(self, name: str) -> Any: ...

    def setParams(self: P, **values: Any) -> P:
        stage = type(self).__name__
        for name, value in values.items():
            if name in self.assets:
                if value is not None and not isinstance(value, self.assets[name]):
                    kind = self.assets[name].__name__
                    raise ParameterError(f"{stage}: {name} must be a sparkprep.{kind}, not {shorten(value)}.")
                setattr(self, name, value)
            elif self.hasParam(name):
                param = self.getParam(name)
                self._paramMap[param] = param.typeConverter(value)
            else:
                known = [*self.options(), *self.assets]
                close = get_close_matches(name, known, 1)
                way = f"Did you mean {close[0]}?" if close else f"It has {', '.join(known)}."
                raise ParameterError(f"{stage} has no parameter {shorten(name)}. {way}")
        return self

    def values(self) -> dict[str, Any]:
        """Every option, checked, by its snake_case name. Spark itself lets a missing one or None through."""
        values = {}
        for name in self.options():
            if not self.isDefined(name):
                raise ParameterError(f"{type(self).__name__}: {name} is not set. Pass {name}=.")
            values[snake_case(name)] = self.getParam(name).typeConverter(self.getOrDefault(name))
        return values


def snake_case(name: str) -> str:
    """
    >>> snake_case("removeTopN"), camel_case("remove_top_n")
    ('remove_top_n', 'removeTopN')
    """
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def camel_case(name: str) -> str:
    return re.sub("_([a-z])", lambda letter: letter[1].upper(), name)


# A stage is saved as `pyspark.ml` does, with its assets in Parquet beside the metadata. The metadata also holds
# the stage's step as data, which `load_pipeline` reads without pyspark.


_CHUNK = 4 << 20


class Persistent(Parameters, DefaultParamsReadable, DefaultParamsWritable):
    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)


class _Writer(DefaultParamsWriter):
    instance: Persistent

    def saveImpl(self, path: str) -> None:
        spark, stage = self.sparkSession, self.instance
        assets = {name: asset for name in stage.assets if (asset := getattr(stage, name)) is not None}
        extra, needed = _step_as_data(stage)
        folders = {asset.name: name for name, asset in assets.items()}
        extra["folders"] = {asset.name: folders.get(asset.name, asset.name) for asset in needed}
        for name, asset in (assets | {a.name: a for a in needed if a.name not in folders}).items():
            data = memoryview(asset.data)
            chunks = [(at, bytearray(data[at : at + _CHUNK])) for at in range(0, len(data), _CHUNK)]
            spark.createDataFrame(chunks, "at long, data binary").coalesce(1).write.parquet(f"{path}/{name}")
        self.saveMetadata(stage, path, _for_metadata(self), {"assets": list(assets), **extra})

    def _handleOverwrite(self, path: str) -> None:
        if not is_remote():
            return super()._handleOverwrite(path)
        from pyspark.ml.connect.readwrite import RemoteMLWriter

        return RemoteMLWriter.handleOverwrite(path, True)


class _Reader(DefaultParamsReader[Any]):
    def load(self, path: str) -> Any:
        spark = self.sparkSession
        metadata = self.loadMetadata(path, _for_metadata(self))
        stage: Any = self.cls()
        if (saved := metadata["class"].rpartition(".")[2]) != type(stage).__name__:
            raise TypeError(f"{path} holds a {saved}, not a {type(stage).__name__}. Call {saved}.load.")
        stage._resetUid(metadata["uid"])
        if "splitSpecialTokens" in stage.options():  # A stage saved without it did not split them.
            metadata["defaultParamMap"].setdefault("splitSpecialTokens", False)
        self.getAndSetParams(stage, metadata)
        for name in set(metadata["assets"]) & set(stage.assets):
            chunks = sorted(spark.read.parquet(f"{path}/{name}").collect())
            setattr(stage, name, Asset.from_bytes(b"".join(chunk.data for chunk in chunks)))
        return stage


def _step_as_data(stage: Persistent) -> tuple[dict[str, Any], list[Asset]]:
    """What serving runs of this stage, and the assets that it takes. An estimator has no step yet."""
    with suppress(ParameterError):  # Nor has a stage with a parameter still to set.
        if isinstance(stage, Fusable):
            _, plan, assets = plan_file([*filter(None, [stage.step().saved()])])
            return {"step": next(iter(json.loads(plan)["steps"]), None)}, assets
    return {}, []


def _for_metadata(owner: Any) -> Any:
    """Spark 3's helpers for metadata want the context, and later ones the session."""
    return owner.sc if pyspark.__version__.startswith("3.") else owner.sparkSession
