"""The contract that every stage keeps. Run it on a stage of your own: `check_stage(stage, rows)`."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F

import sparkprep
from sparkprep.accounting.ledger import Ledger
from sparkprep.collate.arrays import mask_name, to_arrays
from sparkprep.columnar.sparse import VECTOR, is_vector
from sparkprep.engine.plan import Plan
from sparkprep.errors import ParameterError
from sparkprep.executors.columns import columns_of
from sparkprep.kernels.base import TOKENS


@dataclass
class Subject:
    """A stage or estimator, a DataFrame of a few rows that it takes, and a folder to write in."""

    stage: Any
    rows: Any
    folder: str

    @cached_property
    def model(self) -> Any:
        return sparkprep.fit([self.stage], self.rows).stages[0]

    @cached_property
    def expected(self) -> Counter[str]:
        return _bag(self.model.transform(self.rows.coalesce(1)))

    @cached_property
    def splits(self) -> dict[str, Any]:
        manifest = sparkprep.write(self.model, self.rows.repartition(2), f"{self.folder}/dataset")
        return {name: sparkprep.load(f"{self.folder}/dataset", name) for name in manifest.splits}

    @property
    def dataset(self) -> Any:
        return self.splits["train"]

    @property
    def ledger(self) -> Ledger:
        return sum((split.ledger for split in self.splits.values()), Ledger())

    @property
    def written(self) -> pa.Table:
        return pa.concat_tables(split.to_arrow() for split in self.splits.values())


def check_stage(stage: Any, rows: Any) -> None:
    """Raise AssertionError at the first rule that `stage` breaks on `rows`, which must have no nulls."""
    with tempfile.TemporaryDirectory() as folder:
        subject = Subject(stage, rows, folder)
        for check in CHECKS:
            check(subject)


def refuses_a_wrong_column_before_any_job(subject: Subject) -> None:
    name = subject.model.step().inputs[0]
    try:
        subject.model.transform(subject.rows.withColumn(name, F.current_date()))
    except ParameterError as error:
        _expect(name in str(error), f"the error does not name the column: {error}")
    else:
        raise AssertionError(f"a column of dates passes for {name!r}")


def transforms_alike_under_any_partitioning(subject: Subject) -> None:
    _expect(bool(subject.expected), "it gives no rows")
    scattered = _bag(subject.model.transform(subject.rows.repartition(2)))
    _expect(scattered == subject.expected, "the rows depend on the partitioning")


def takes_nulls_and_no_rows(subject: Subject) -> None:
    rows, model = subject.rows, subject.model
    _expect(model.transform(rows.where("rand() < 0")).collect() == [], "it makes rows of none")
    name = model.step().inputs[0]
    null = rows.limit(1).withColumn(name, F.lit(None).cast(rows.schema[name].dataType))
    with_null = rows.union(null).coalesce(1)
    _expect(not subject.expected - _bag(model.transform(with_null)), "a null row changes the others")
    ledger = sum(sparkprep.audit(model, {"train": with_null}).values(), Ledger())
    counted = ledger.rows_kept + sum(ledger.rows_dropped.values())
    _expect(counted == subject.ledger.rows_read + 1, "a null row is not counted")


def writes_what_transform_gives(subject: Subject) -> None:
    made = Plan.of([subject.model.step()], columns_of(subject.rows.schema)).columns
    marked = [name for name, column in made.items() if column.role == "split"]  # A folder stands for these.
    written = Counter(
        repr(sorted((row | dict.fromkeys(marked, name)).items()))
        for name, split in subject.splits.items()
        for row in split.to_arrow().to_pylist()
    )
    _expect(written == subject.expected, "write and transform give different rows")


def accounts_for_every_row_and_token(subject: Subject) -> None:
    ledger, step = subject.ledger, subject.model.step()
    if not ledger.steps:  # A check changes no row, and takes no step.
        _expect(ledger.rows_kept == len(subject.written) == subject.rows.count(), "a check changes the rows")
        return
    (counts,) = ledger.steps
    for unit in ("rows", "tokens"):
        read, kept, dropped = (ledger[f"{unit}_{part}"] for part in ("read", "kept", "dropped"))
        _expect(read == kept + sum(dropped.values()), f"{unit} do not balance: {ledger}")
        _expect(counts[f"{unit}_added"] >= 0, f"the step loses {unit} without a reason: {counts}")

    # What a step added is the remainder of its balance, so only the real rows and tokens can refute it.
    given, written = subject.rows.collect(), subject.written
    _expect(ledger.rows_read == len(given), f"the ledger reads {ledger.rows_read} of {len(given)} rows")
    _expect(counts.rows_out == len(written), "the ledger's rows are not the dataset's")
    said, gone = sum(counts.rows_dropped.values()), len(given) - ledger.rows_kept
    _expect(said == gone, f"the step says that it dropped {said} rows, but {gone} gave no sample")

    inputs = columns_of(subject.rows.schema)
    made = {
        name: column
        for name, column in step.describe(inputs).items()
        if name in written.column_names and TOKENS.accepts(column.type)
    }
    tokens = [_tokens(written[name].to_pylist()) for name in made]
    roles = {column.role for column in made.values()}
    if made and counts.tokens_out and (counts.tokens_added or "ids" in roles):
        sizes = [each.total() for each in tokens]
        ahead = len(written) * ("targets" in roles)  # A language model's first input is in no label.
        _expect(
            any(0 <= counts.tokens_out - size <= ahead for size in (*sizes, sum(sizes))),
            f"the ledger has {counts.tokens_out} tokens out, but {list(made)} hold {sizes}",
        )
    if len(made) == len(step.inputs) == 1 and ledger.tokens_read:
        (source,), (column,), (out,) = step.inputs, made.values(), tokens
        if TOKENS.accepts(inputs[source].type) and column.pad_id is None and column.width is None:
            read = _tokens(row[source] for row in given)
            _expect(  # A step that only selects among its tokens keeps just those that come out.
                not (out and out <= read)
                or (ledger.tokens_read, ledger.tokens_kept) == (read.total(), out.total()),
                f"the ledger keeps {ledger.tokens_kept} of {ledger.tokens_read} tokens, "
                f"but {out.total()} of {read.total()} came out",
            )


def serves_what_it_writes(subject: Subject) -> None:
    dataset, served = subject.dataset, sparkprep.load_pipeline(f"{subject.folder}/dataset")
    request = pa.Table.from_pylist(
        [_as_stored(row.asDict(True)) for row in subject.rows.collect()], dataset.manifest.inputs
    )
    if not subject.model.step().saved():
        _expect(not served.steps, "a dataset's pipeline holds a stage that only selects training rows")
        return
    if subject.model.step().training_only:  # Its change to the text is saved, and its choice of rows is not.
        edited = _bag(sparkprep.load_spark_pipeline(dataset.paths[0]).transform(subject.rows))
        _expect(edited.total() == len(request), "the saved part of a filter drops rows")
        _expect(subject.expected <= edited, "the saved part of a filter changes the rows in another way")
        return
    dense = [name for name, column in dataset.columns.items() if is_vector(column.type)]  # To compare by row.
    ours = served.transform(request, generate=False, dense=dense)
    theirs = to_arrays(dataset.to_arrow(), dataset.columns, dense=dense, attention="padding")
    if subject.model.step().merges_rows:  # Serving merges none: the same tokens, with a sample for each row.
        _expect(ours.rows.tolist() == list(range(len(request))), "serving does not give each row a sample")
        name = next(iter(ours))
        tokens = [Counter(each[name][each[mask_name(name)]].tolist()) for each in (ours, theirs)]
        _expect(tokens[0] == tokens[1], "serving and the loader give different tokens")
        return
    _expect(list(ours) == list(theirs), f"serving gives {list(ours)}, the loader {list(theirs)}")
    kept, written = _samples({name: values[ours.kept] for name, values in ours.items()}), _samples(theirs)
    prompts = dataset.ledger.rows_dropped.get("no_assistant_turn", 0)  # Requests, though no use in training.
    same = written <= kept and kept.total() == written.total() + prompts
    _expect(same, "serving and the loader give different arrays")


def saves_and_loads(subject: Subject) -> None:
    model = subject.model
    _expect(subject.stage.copy().values() == subject.stage.values(), "a copy has other parameters")
    model.write().overwrite().save(f"{subject.folder}/stage")
    _expect(type(model).load(f"{subject.folder}/stage").step() == model.step(), "it loads as another step")
    if not (saved := model.step().saved()):
        return
    again: Any
    (again,) = sparkprep.load_spark_pipeline(subject.dataset.paths[0]).stages
    same = again.step() == saved or again.step() == saved.bind(columns_of(subject.rows.schema))
    _expect(same, "a dataset's pipeline loads as another step")


CHECKS: list[Callable[[Subject], None]] = [
    refuses_a_wrong_column_before_any_job,
    transforms_alike_under_any_partitioning,
    takes_nulls_and_no_rows,
    writes_what_transform_gives,
    accounts_for_every_row_and_token,
    serves_what_it_writes,
    saves_and_loads,
]


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _bag(frame: Any) -> Counter[str]:
    return Counter(repr(sorted(_as_stored(row.asDict(True)).items())) for row in frame.collect())


def _as_stored(value: Any) -> Any:
    """With each MLlib vector as the struct that a dataset holds."""
    if isinstance(value, dict):
        return {name: _as_stored(each) for name, each in value.items()}
    if hasattr(value, "__UDT__"):
        return dict(zip((field.name for field in VECTOR), value.__UDT__.serialize(value), strict=True))
    return value


def _tokens(rows: Iterable[list[Any] | None]) -> Counter[Any]:
    return Counter(token for row in rows for token in row or ())


def _samples(arrays: dict[str, Any]) -> Counter[str]:
    return Counter(map(repr, zip(*(values.tolist() for values in arrays.values()), strict=True)))
