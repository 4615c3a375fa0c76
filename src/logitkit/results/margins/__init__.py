"""Mean probabilities and their changes, with errors by the delta method. Outside a survey the rows count as fixed."""
