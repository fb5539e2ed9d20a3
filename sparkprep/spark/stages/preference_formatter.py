from sparkprep.kernels.text.preference import Preference
from sparkprep.kernels.text.subword import AS_TEXT
from sparkprep.spark.params import Option, option
from sparkprep.spark.stages.pretrained import Pretrained


class PreferenceFormatter(Pretrained):
    """Encode a prompt with its chosen reply and with its rejected one. A pair is kept or dropped as one.

    "Sky:", " blue" and " green" become `chosen_ids` for `Sky: blue<eos>` and `rejected_ids` for
    `Sky: green<eos>`, with `chosen_length`, `rejected_length`, and a `prompt_length` of 2.
    """

    kernel = Preference

    splitSpecialTokens: Option[bool] = option(AS_TEXT, default=True)
