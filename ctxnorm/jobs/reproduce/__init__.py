"""The experiments of the paper, as calls of the ablation."""
