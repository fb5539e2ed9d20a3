"""Two ranks run the manual's recipes and the other ways to load, and write down the rows that each saw.

`test_trainer_ranks.py` starts this in a folder with the datasets `out` (64 rows) and `odd` (65).
"""

import json
import os
import re
from datetime import timedelta
from functools import partial
from pathlib import Path

import lightning
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lightning.pytorch.callbacks import ModelCheckpoint
from tokenizers import Tokenizer, models
from torch.utils.data import DataLoader
from trl import SFTTrainer  # noqa: F401 (imported once, before the ranks are forked)

import sparkprep
from sparkprep.errors import ParameterError
from sparkprep.loader.torch import TorchBatches, TorchLoader

PAGE = Path(__file__).parents[2] / "docs/trainers.md"
RECIPES = dict(re.findall(r"^## ([^\n]*)\n.*?^```py\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S))


def watched_model():
    """A model, and the batches that it is given: each row's first id, and the labels that carry loss."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model, seen = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=80, **sizes)), []

    def watch(module, args, kwargs):
        rows = zip(args[0] if args else kwargs["input_ids"], kwargs["labels"], strict=True)
        seen.append([[int(ids[0]), labels[labels != -100].tolist()] for ids, labels in rows])

    model.register_forward_pre_hook(watch, with_kwargs=True)
    return model, seen


def recipes(found):
    words = Tokenizer(models.WordLevel({"<pad>": 0, "</s>": 1}))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="</s>"
    )
    for name in ("DDP", "Accelerate", "The transformers Trainer", "TRL", "Lightning"):
        model, found[name] = watched_model()
        names = {"model": model, "tokenizer": tokenizer, "__name__": "recipe"}
        exec(RECIPES[name], names)
    exec(RECIPES["Packed blocks"], {"model": transformers.LlamaForCausalLM(model.config)})
    assert len(RECIPES) == 8
    return names["FineTune"]


def first_ids(loader):
    return [batch["input_ids"][:, 0].tolist() for batch in loader]


def under_accelerate(found):
    data = sparkprep.load("odd")
    found["prepared loader"] = first_ids(Accelerator().prepare(TorchLoader(data, 8)))
    AcceleratorState._reset_state()
    loader = DataLoader(TorchBatches(data, 8), batch_size=None)
    found["not prepared"] = first_ids(loader)
    try:
        first_ids(Accelerator().prepare(loader))
    except ParameterError as error:
        found["refused"] = str(error)
    AcceleratorState._reset_state()


def under_lightning(found, module):
    def fit(loader, checkpoint=None, **options):
        model, seen = watched_model()
        trainer = lightning.Trainer(max_epochs=2, strategy="ddp", devices=2, logger=False, **options)
        trainer.fit(module(model), loader, ckpt_path=checkpoint)
        return [[id_ for id_, _ in batch] for batch in seen]

    data = sparkprep.load("odd")
    found["lightning, DataLoader"] = fit(DataLoader(TorchBatches(data, 8), batch_size=None))
    every = ModelCheckpoint("steps", "{step}", save_top_k=-1, every_n_train_steps=1)
    found["lightning, whole"] = fit(TorchLoader(data, 8), callbacks=[every])
    for step in (2, 5, 7):
        found[f"lightning, from {step}"] = fit(TorchLoader(data, 8), f"steps/step={step}.ckpt")


def main(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(TORCHELASTIC_RUN_ID="test", GROUP_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    # The ranks meet through a file, since torchrun's server listens on every interface.
    torch.distributed.init_process_group = partial(
        torch.distributed.init_process_group,
        "gloo",
        Path("store").absolute().as_uri(),
        timeout=timedelta(seconds=120),
        rank=rank,
        world_size=2,
    )
    found = {}
    module = recipes(found)
    under_accelerate(found)
    under_lightning(found, module)
    Path(f"rank{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
