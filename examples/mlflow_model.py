"""Log a dataset, its pipeline and a naive Bayes classifier to MLflow, as one model that takes raw text.

python examples/mlflow_model.py examples/data/tickets.csv out

Neither training nor serving needs Spark. MLFLOW_TRACKING_URI says where the run goes.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("DO_NOT_TRACK", "true")

import mlflow
import numpy as np

import sparkprep


class Classifier(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        folder = Path(context.artifacts["classifier"])
        self.pipeline = sparkprep.load_pipeline(folder)
        self.weights = dict(np.load(folder / "weights.npz"))

    def predict(self, context, model_input: list[str], params=None) -> list[str]:
        samples = self.pipeline.transform({"text": model_input})
        words = self.weights["words"][samples["input_ids"]] * samples["attention_mask"][..., None]
        return self.pipeline.decode_labels((words.sum(1) + self.weights["priors"]).argmax(1))


def train(data):
    """The log probability of each label, and of each word given a label."""
    counts = np.ones([len(data.vocabularies[name]) for name in ("input_ids", "label")])
    rows = np.ones(counts.shape[1])
    for batch in data.batches(1024):
        np.add.at(counts, (batch["input_ids"], batch["label"][:, None]), batch["attention_mask"])
        np.add.at(rows, batch["label"], 1)
    return {"words": np.log(counts / counts.sum(0)), "priors": np.log(rows / rows.sum())}


def main(source, output):
    with mlflow.start_run(), tempfile.TemporaryDirectory() as folder:
        data = sparkprep.tasks.classify(source, output, lowercase=True, length="auto", overwrite=True)
        # Serving reads only these two, so the samples stay out of the model.
        shutil.copy(Path(output, "manifest.json"), folder)
        shutil.copytree(Path(output, "pipeline"), Path(folder, "pipeline"))
        np.savez(Path(folder, "weights.npz"), **train(data))
        model = mlflow.pyfunc.log_model(
            name="classifier",
            python_model=__file__,
            artifacts={"classifier": folder},
            input_example=["Where is my parcel?"],
            pip_requirements=[f"sparkprep=={sparkprep.__version__}"],
        )
    print(model.model_uri)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="a table of texts and labels")
    parser.add_argument("output", help="the folder to write the dataset to")
    main(**vars(parser.parse_args()))
else:  # MLflow runs this file again to load the model.
    mlflow.models.set_model(Classifier())
