from sparkprep.kernels.cleaning.mask import Mask
from sparkprep.spark.stages.base import Stage


class PiiMasker(Stage):
    """Replace e-mail addresses, phone numbers, IP addresses, card numbers, IBANs and keys with placeholders.

    "Write to ana@example.org" becomes "Write to [EMAIL]". People's names are not masked.
    """

    kernel = Mask
