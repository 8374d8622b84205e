"""The CPU's back end: NumPy's definitions, compiled through LLVM for a job that is long enough to gain."""
