"""The outcome's distribution: a row's loss and probabilities, from its logits. It sees no column and no group."""
