"""Work on a history, without a service: backtests and comparisons."""
