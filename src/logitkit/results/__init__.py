"""Questions asked of a finished fit, answered by term: intervals, tests, margins, influence."""
