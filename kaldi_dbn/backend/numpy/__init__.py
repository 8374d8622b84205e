"""The definition of every operation, on which the CPU runs. `protocol.py` says what each one does."""
