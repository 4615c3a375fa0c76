"""Where the rows are. A source sums a function over blocks of them."""
