"""What became of every row and token: the ledger, and the profile that the report draws on."""
