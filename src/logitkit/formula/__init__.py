"""From a formula and a table to design columns, the same way again at prediction."""
