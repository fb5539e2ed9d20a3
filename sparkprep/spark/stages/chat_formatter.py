from sparkprep.kernels.sequences.windows import MAX_LENGTH
from sparkprep.kernels.text.chat import Chat
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.pretrained import Pretrained

TOO_LONG = ("keep-head", "keep-tail", "drop", "error")


class ChatFormatter(Pretrained):
    """Render conversations with the tokenizer's chat template, and label only what the assistant says.

    A user's "Hi" and the reply "Hello" become the ids of `…user\\nHi<|im_end|>…assistant\\nHello<|im_end|>\\n`.
    The labels are -100, but for `Hello<|im_end|>`. A conversation that is malformed gives no row.
    """

    kernel = Chat

    inputCol: Option[str] = option("Column of messages, as lists or JSON; with completionCol, of prompts.")
    outputCol: Option[str] = option("Column of ids to add.", default="input_ids")
    completionCol: Option[str | None] = option("Column of the reply: text or messages.", default=None)
    contextCol: Option[str | None] = option("Column of text to follow the prompt: Alpaca's input.", None)
    systemCol: Option[str | None] = option("Column of a system message, for rows without one.", default=None)
    toolsCol: Option[str | None] = option("Column of the tools on offer, as lists or JSON.", default=None)
    length: Option[int] = option("Length of every row.", default=2048, at_least=2, at_most=MAX_LENGTH)
    tooLong: Option[str] = option("What becomes of a longer row.", default="keep-head", one_of=TOO_LONG)
    prompts: Option[bool] = option("Whether text in inputCol is a prompt even with no completionCol.", False)
    addGenerationPrompt: Option[bool] = option(
        "Whether to keep a conversation that waits for a reply, and open that reply.", default=False
    )
