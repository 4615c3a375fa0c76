"""What a cell means: a number, a label, a date or a gap."""
