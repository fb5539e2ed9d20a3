"""A stage is a thin shell around a kernel."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pyspark.ml import Estimator, Model, Transformer
from pyspark.sql import DataFrame

from sparkprep.corpus.branches import parts_of
from sparkprep.corpus.corpus import Corpus
from sparkprep.corpus.fit import check_trainable, fit_stages, to_learn_from, training_rows
from sparkprep.corpus.protocol import Deciding, Fusable, LearnsFromCounts, is_ours
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.tally import Counts
from sparkprep.spark.params import Option, Persistent, camel_case, option
from sparkprep.spark.stock_fit import neighbours
from sparkprep.spark.transport import transform, transform_corpus

F = TypeVar("F", bound="Fitted")


class Stage(Persistent, Transformer, Fusable):
    """The base class of sparkprep's Transformers. To define one, set `kernel` to a `Kernel` subclass.

    Each field of the kernel becomes a parameter, with its name in camelCase. The field's `setting` gives the
    help text, default and limits, unless the stage declares that parameter itself.
    """

    kernel: ClassVar[type[Kernel]]
    registry: ClassVar[dict[str, type["Stage"]]] = {}

    optionalCols: Option[list[str]] = option(
        "Input columns that may be absent. If the main input column is absent, the stage does nothing.",
        default=[],
    )

    def __init_subclass__(cls) -> None:
        if "kernel" in vars(cls):
            Stage.registry[cls.kernel.name] = cls
            cls.declare(cls.kernel)
        super().__init_subclass__()

    def step(self) -> Kernel:
        """Return this stage's kernel, with its fields set from the stage's parameters."""
        values = self.values() | {name: getattr(self, name) for name in self.assets}
        for field in dataclasses.fields(self.kernel):
            if field.name in self.assets and values[field.name] is None and field.default is not None:
                raise ParameterError(f"{type(self).__name__}: {field.name} is not set. Pass {field.name}=.")
        return self.kernel(**{field.name: values[field.name] for field in dataclasses.fields(self.kernel)})

    @staticmethod
    def of(step: Kernel) -> "Stage":
        """Make a stage from a kernel. This is the inverse of `step`."""
        stage = Stage.registry[type(step).name]
        values = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
        return stage(**{name if name in stage.assets else camel_case(name): v for name, v in values.items()})

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._to_fit_on(transform(dataset, self.step()))

    def _to_fit_on(self, rows: DataFrame) -> DataFrame:
        """In a stock `Pipeline.fit`, held-out rows go no further if an estimator that knows no splits follows."""
        later = neighbours(self)[1]
        if self.step().splits and any(isinstance(each, Estimator) and not is_ours(each) for each in later):
            rows = training_rows(rows)
        check_trainable(rows, later)
        return rows


class CorpusStage(Stage, Deciding):
    """The base class of a stage that must see other rows, such as one that removes duplicates.

    Set `kernel` to a `CorpusKernel` subclass, and implement `decide(keys: Keys) -> Decision`.
    """

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._to_fit_on(transform_corpus(dataset, self))


class Fitted(Stage, Model):
    """A stage that a `Counting` estimator gives. Options that its kernel lacks only record how it was fitted."""

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self._is_built = True

    def setParams(self: F, **values: Any) -> F:
        self._warn_of_records(values)
        return super().setParams(**values)

    def set(self, param: Any, value: Any) -> None:
        self._warn_of_records({param.name: value})
        super().set(param, value)

    def _warn_of_records(self, values: Mapping[str, Any]) -> None:
        # Fitting and loading set the options before what was learnt.
        if "_is_built" not in vars(self) or all(getattr(self, name) is None for name in self.assets):
            return
        used = {camel_case(field.name) for field in dataclasses.fields(self.kernel)}
        for name in sorted(values.keys() & self.options().keys() - used):
            if self.isDefined(name) and self.getParam(name).typeConverter(values[name]) != self.getOrDefault(
                name
            ):
                warnings.warn(
                    f"{type(self).__name__}: {name} has no effect on a fitted model. Set it on the "
                    f"{self.kernel.name}, and fit again.",
                    stacklevel=3,
                )


class Counting(Persistent, Estimator[Any], LearnsFromCounts):
    """An estimator that learns from counts of tokens, so that `sparkprep.fit` can fuse its pass with others."""

    model: ClassVar[type[Fitted]]

    optionalCols: Option[list[str]] = option(
        "Input columns that may be absent when the fitted model is applied.", default=[]
    )

    def __init_subclass__(cls) -> None:
        if "model" in vars(cls) and hasattr(cls.model, "kernel"):
            cls.declare(cls.model.kernel, plain_fields=False)  # A plain field may be something to learn.
        super().__init_subclass__()

    def learn(self, counts: Counts | None, columns: Schema) -> dict[str, Any]:
        """What the model has beside this stage's options."""
        raise NotImplementedError

    def fitted(self, counts: Counts | None, columns: Schema) -> Fitted:
        model = self._copyValues(self.model()._resetUid(self.uid))
        return model.setParams(**self.learn(counts, columns))

    def _fit(self, dataset: DataFrame) -> Any:
        corpus = Corpus(parts_of(to_learn_from(dataset, neighbours(self)[0])))
        with corpus.executor:
            return fit_stages([self], corpus)[0]
