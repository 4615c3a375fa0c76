"""Proportional odds (McCullagh 1980): logit P(Y ≤ j) = thresholdⱼ − x·β."""
