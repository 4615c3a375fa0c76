"""The binary and multinomial models: a linear logit for each class but one, and their softmax."""
