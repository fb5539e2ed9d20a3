"""A task's arguments, with every check that needs no executor and reads no row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sparkprep import redaction
from sparkprep.analysis.gates import Gate
from sparkprep.corpus.protocol import Deciding
from sparkprep.corpus.segments import flattened
from sparkprep.dataset.commit import check_output, manifest_mark, output_location
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.hiding import hidden_texts
from sparkprep.spark.stages.functions import as_stage
from sparkprep.tasks.continuing.appending import Appending
from sparkprep.tasks.curation import check_curation
from sparkprep.tasks.inputs import is_path
from sparkprep.tasks.path_checks import check_apart
from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.refresh import Original


class Assignment:
    def __init__(
        self,
        kind: type[Recipe],
        data: Any,
        output: Any,
        options: Mapping[str, Any],
        before: Any = (),
        after: Any = (),
    ) -> None:
        given, self.data = kind.checked(options), data
        self.named = [name for name, value in options.items() if value is not None]
        self.before, self.after = _stages(before), _stages(after)
        self.root = None if output is None or given.get("preview") else output_location(output)
        self.original = _original(output, given)  # The dataset whose pipeline the job uses, if any.
        if self.original:
            self.recipe = self.original.recipe(kind, given)
            self.before, self.after = self.original.own(self.before, self.after)
        else:
            self.recipe = kind(**given)
            self.recipe.fetch()
        recipe = self.recipe
        check_curation(recipe)
        has_own_codes = any(isinstance(stage, Deciding) for stage in self.own)
        self.gates = [Gate.of(text, has_own_codes) for text in recipe.fail_on]
        if not recipe.preview:
            if self.root is None:
                raise ParameterError("There is no OUTPUT. Name a folder for the dataset, or pass --preview.")
            check_apart([data, recipe.other_inputs()], self.root)
            check_output(self.root, recipe.overwrite or recipe.resume or recipe.append)

    @property
    def own(self) -> list[Any]:
        """The user's stages."""
        return [*self.before, *self.after]

    @property
    def appending(self) -> Appending | None:
        return self.original if isinstance(self.original, Appending) else None

    def options(self, recipe: Recipe, masking: Sequence[Kernel]) -> dict[str, Any]:
        """The recipe's options as a dataset stores them."""
        options = {name: getattr(recipe, name) for name in recipe.settings()} | {"input": self.data}
        plain = {name: _plain(value) for name, value in options.items()}
        return redaction.recorded(plain, lambda text: hidden_texts(masking, [text])[0])


def _stages(given: Any) -> list[Any]:
    steps = given if isinstance(given, list | tuple) else [given] if given else []
    return list(flattened([*map(as_stage, steps)]))


def _original(output: Any, given: Mapping[str, Any]) -> Original | None:
    if output is not None and given.get("append"):
        root = output_location(output)
        check_output(root, overwrite=True)
        if base := manifest_mark(root):  # Taken before the dataset is read, so that any later commit shows.
            return Appending(root, base, given.get("where"))
    return Original(given["pipeline"]) if "pipeline" in given else None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if is_path(value):
        return str(value)
    return value if value is None or isinstance(value, int | float) else "a DataFrame"
