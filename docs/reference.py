"""Write reference.md and api.md from the code: `python docs/reference.py`. A test fails when they are out of date."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import api

import sparkprep
from sparkprep.analysis.wording import REASONS
from sparkprep.options import REQUIRED, Setting
from sparkprep.quality_rules import THRESHOLDS
from sparkprep.spark.params import Parameters
from sparkprep.tasks.options import GROUPS
from sparkprep.tasks.recipes import RECIPES

OPENING = """\
<!-- Written by docs/reference.py. Change the code, and run that. -->
# Options and stages

## Options

`sparkprep TASK INPUT OUTPUT --min-count 2` is `sparkprep.tasks.TASK(input, output, min_count=2)` in Python. \
Both take `--master URL`, and commands take `--config FILE` and `--json`. \
[The exit status](scheduling.md#exit-statuses-and-json) tells failures apart, and \
`SPARKPREP_DEBUG=1` shows the traceback and Spark's log.
"""
STAGES = """\
## Stages

Stages take keyword arguments, and have `pyspark.ml`'s getters, setters, `copy`, `explainParams`, `save` and \
`load`. Each also takes `optionalCols`: input columns that may be absent. Without its main input, it then does \
nothing.
"""


def pages() -> dict[Path, str]:
    reference = "\n".join([OPENING, *_options(), *_thresholds(), STAGES, *_stages()])
    return {
        Path(__file__).with_name("reference.md"): reference,
        Path(__file__).with_name("api.md"): api.page(),
    }


def _options() -> Iterator[str]:
    for group in GROUPS:
        tasks = defaultdict(list)
        for recipe in RECIPES.values():
            for setting in recipe.settings().values():
                if setting.group == group:
                    tasks[_option(setting)].append(recipe.name)
        order = list(dict.fromkeys(row[0].split()[0] for row in tasks))
        rows = sorted(tasks.items(), key=lambda item: order.index(item[0][0].split()[0]))
        yield f"### {group}\n"
        yield _table(
            ["Option", "Default", "Meaning", "Tasks"],
            ([*row, "all" if len(names) == len(RECIPES) else ", ".join(names)] for row, names in rows),
        )


def _thresholds() -> Iterator[str]:
    yield "## Quality thresholds\n\nThey are tried in this order. [Quality rules](quality.md) explains them.\n"
    rows = (
        [
            each.rule_set,
            f"`{each.name}`",
            "on" if each.kind == "switch" else str(each.default),
            f"`{each.reason}`: {REASONS[each.reason]}" if each.reason else "",
        ]
        for each in THRESHOLDS
    )
    yield _table(["Rule set", "Threshold", "Default", "Why a row is dropped"], rows)


def _option(setting: Setting) -> tuple[str, str, str]:
    if bool in setting.rule.kinds:
        return (
            f"`{setting.flag}`" + f", `--no-{setting.flag[2:]}`" * (setting.default is not False),
            "",
            setting.help,
        )
    value = setting.value or "|".join(setting.rule.one_of) or "N"
    return (
        f"`{setting.flag} {value}`",
        "" if setting.default in (None, ()) else f"`{setting.default}`",
        setting.help,
    )


def _stages() -> Iterator[str]:
    for name in sorted(sparkprep.__all__):
        stage = getattr(sparkprep, name)
        if (
            not inspect.isclass(stage)
            or not issubclass(stage, Parameters)
            or name in ("Stage", "CorpusStage")
        ):
            continue
        yield f"### {name}\n\n{api.prose(inspect.getdoc(stage) or '')}\n"
        if name.endswith("Model"):
            yield f"It takes the parameters of `{name.removesuffix('Model')}`, which gives it.\n"
            continue
        rows = [
            [f"`{key}`", _default(each.default), each.doc, str(each.rule)]
            for key, each in stage.options().items()
            if key != "optionalCols"
        ]
        assets = ([f"`{key}`", "", "", f"a `{kind.__name__}`"] for key, kind in stage.assets.items())
        yield _table(["Parameter", "Default", "Meaning", "Takes"], [*rows, *assets])


def _default(value: Any) -> str:
    if isinstance(value, list | tuple) and len(value) > 4:
        return f"`{list(value[:3])!r}` and {len(value) - 3} more"
    return "required" if value is REQUIRED else f"`{value!r}`"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(
        "| " + " | ".join(api.prose(c).replace("|", "\\|") for c in line) + " |\n" for line in lines
    )


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
