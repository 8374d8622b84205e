"""Machine code for the CPU, written through LLVM: products, and NumPy formulas traced into them."""
