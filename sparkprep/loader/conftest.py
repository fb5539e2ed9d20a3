# Looking for doctests imports a module, and these need optional frameworks.
collect_ignore = ["keras.py", "torch.py", "trainer.py"]
