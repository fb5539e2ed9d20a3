import sys
import sysconfig
from typing import Any

from pyspark import cloudpickle

from sparkprep.kernels.functions import Function, UserFunction
from sparkprep.spark.stages.base import Stage

_INSTALLED = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))


class FunctionTransformer(Stage):
    """Make a column with a plain function, whose arguments name the columns that it reads.

    `FunctionTransformer(lambda text: text.upper(), outputCol="text")` turns "a" into "A". A function whose
    arguments are annotated as pandas Series or Arrow arrays gets whole batches. `returnType`, such as "double",
    is needed only if the function cannot take a made-up row. A saved pipeline holds only the function's name.
    """

    kernel = Function
    function: Any = None

    def __init__(self, function: Any = None, returnType: str | None = None, **values: Any) -> None:
        super().__init__(**values)
        if function is not None:
            self.setFunction(function, returnType)

    def setFunction(self, function: Any, returnType: str | None = None) -> Any:
        """Set the function, as you must after `PipelineModel.load`."""
        if not isinstance(function, UserFunction):
            module = sys.modules.get(getattr(function, "__module__", ""))
            if not (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED):
                cloudpickle.register_pickle_by_value(module)  # The executors may lack the user's own file.
            function = UserFunction(function, returnType)
        self.function = function
        name = self.getFunctionName() or function.name
        return self._setDefault(
            inputCols=function.columns, functionName=name, outputCol=name, sourceHash=function.source
        )

    def step(self) -> Function:
        return Function(**self.values(), function=self.function)


class FunctionFilter(FunctionTransformer):
    """Keep the rows for which a plain function is true. The ledger counts the others under the function's name.

    `FunctionFilter(lambda text: "b" in text)` keeps "abc" and drops "xyz". The function is given its columns as in
    `FunctionTransformer`. This stage only selects training rows, so the pipeline that is saved with a dataset omits it.
    """

    def setFunction(self, function: Any, returnType: str | None = None) -> Any:
        super().setFunction(function, "bool").function.may_filter = True
        return self


def as_stage(step: Any) -> Any:
    """A task's own step. A plain function is a filter if it gives bool, and otherwise makes a column."""
    if hasattr(step, "transform") or hasattr(step, "fit") or isinstance(step, list | tuple):
        return step
    stage = FunctionTransformer(step)
    stage.function.may_filter = True
    return stage
