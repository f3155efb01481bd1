"""The tensors of a model and its optimizer: finding, updating, saving and loading them."""
