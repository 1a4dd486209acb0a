"""An ablation's figures."""
