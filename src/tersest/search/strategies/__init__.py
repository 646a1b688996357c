"""Each strategy is a generator of proposals. It reads their scores from the population."""
