"""The likelihood of a linear logit for each class but one, over independent rows."""
