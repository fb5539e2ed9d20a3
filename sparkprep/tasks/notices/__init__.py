"""What a job left unused or assumed."""
