"""A tokenizer as the files that transformers and `read_tokenizer` load."""

from __future__ import annotations

import json
from typing import Any

from sparkprep.formats.export.folder import ExportFolder
from sparkprep.tokenizers.pretrained import PretrainedTokenizer


def write_tokenizer(tokenizer: PretrainedTokenizer, folder: ExportFolder) -> None:
    facts = tokenizer.facts
    # GPT-2's and Llama's tokenizers number a pair's texts too, but their models must not be given that.
    types = ["token_type_ids"] * ("sep" in facts["roles"] and any(tokenizer.frame(pair=True).text_types))
    settings: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # It takes tokenizer.json as it is.
        "model_input_names": ["input_ids", *types, "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **{f"{role}_token": token for role, token in facts["roles"].items()},
    }
    if (json.loads(tokenizer.definition).get("pre_tokenizer") or {}).get("add_prefix_space"):
        settings["add_prefix_space"] = True  # Otherwise transformers switches it off.
    if facts["start_id"] is not None:
        settings["decoder_start_token_id"] = facts["start_id"]
    files = {
        "tokenizer.json": tokenizer.definition,
        "tokenizer_config.json": json.dumps(settings, indent=1, sort_keys=True),
        "chat_template.jinja": facts.get("chat_template"),
        "additional_chat_templates/tool_use.jinja": facts.get("tool_template"),
    }
    for name, text in files.items():
        if text:
            folder.write(name, text)
