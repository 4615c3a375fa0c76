"""The likelihood of cumulative logits (McCullagh 1980), over independent rows."""
