"""A job with a pipeline of its own: clean the words of a CSV file's `text`, and keep the end of long rows.

spark-submit jobs/custom_pipeline.py examples/data/tickets.csv out
"""

import argparse

from pyspark.ml import Pipeline
from pyspark.sql import SparkSession

import sparkprep


def main(input: str, output: str, overwrite: bool = False) -> None:
    rows = sparkprep.read(SparkSession.builder.getOrCreate(), input, columns=["text", "label"])
    pipeline = Pipeline(
        stages=[
            sparkprep.WordTokenizer(inputCol="text", outputCol="words"),
            sparkprep.TokenNormalizer(
                inputCol="words", outputCol="tokens", lowercase=True, keep="a-z", stopWords=["a", "the"]
            ),
            sparkprep.WordIndexer(inputCol="tokens", outputCol="ids", minCount=2),
            sparkprep.SequenceShaper(
                inputCol="ids", outputCol="input_ids", length=32, tooLong="keep-tail", lengthCol="length"
            ),
            sparkprep.LabelIndexer(inputCol="label", outputCol="class"),
        ]
    )
    model = sparkprep.fit(pipeline, rows)
    manifest = sparkprep.write(
        model, rows, output, columns=["input_ids", "length", "class"], overwrite=overwrite
    )
    print(manifest.splits["train"].ledger)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing dataset at output.")
    main(**vars(parser.parse_args()))
