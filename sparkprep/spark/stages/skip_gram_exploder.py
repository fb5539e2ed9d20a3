from sparkprep.kernels.skipgram.skip_grams import SkipGrams
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.base import Stage

_MOST = 2**31 - 1


class SkipGramExploder(Stage):
    """Give a row for each pair of a token and one near it, exactly as TensorFlow Addons did.

    With maxSkips=1, ["a", "b", "c"] becomes (a, b), (b, a), (b, c) and (c, b). The input column goes;
    the others are carried along.
    """

    kernel = SkipGrams

    inputCol: Option[str] = option("Column of words or integer ids. The pairs keep their type.")
    tokenCol: Option[str] = option("Column to add of the tokens.", default="token")
    contextCol: Option[str] = option("Column to add of the tokens near them.", default="context")
    minSkips: Option[int] = option("Smallest window, on each side.", default=1, at_least=0, at_most=_MOST)
    maxSkips: Option[int] = option("Largest window, on each side.", default=5, at_least=0, at_most=_MOST)
    start: Option[int] = option("First position to use.", default=0, at_least=0, at_most=_MOST)
    limit: Option[int] = option("How many positions to use. Negative: to the end.", default=-1)
    emitSelfAsTarget: Option[bool] = option("Whether a token is paired with itself too.", default=False)
    seed: Option[int] = option("Seed of the windows: TensorFlow's seed.", default=0)
    keyCol: Option[str | None] = option(
        "Column of each row's key: TensorFlow's seed2. Without one, equal rows draw alike.", default=None
    )
    pairKeyCol: Option[str | None] = option(
        "Column to add of a key for each pair, for a NegativeSampler.", default=None
    )
    keepCols: Option[list[str] | None] = option("Columns to carry. By default, all others.", default=None)
