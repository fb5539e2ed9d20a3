from sparkprep.kernels.text.chat import Chat
from sparkprep.spark.stages.pretrained import Pretrained


class ChatFormatter(Pretrained):
    """Render conversations with the tokenizer's chat template, and label only what the assistant says.

    A user's "Hi" and the reply "Hello" become the ids of
    `…user\\nHi<|im_end|>…assistant\\nHello<|im_end|>\\n`. The labels are -100, except for `Hello<|im_end|>`.
    A malformed conversation is dropped.
    """

    kernel = Chat
