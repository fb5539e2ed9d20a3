"""Many sequences in blocks of one length."""
