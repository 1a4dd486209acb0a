"""The ablation: every combination of strategies, beside controls, and its verdict."""
