"""`RLRun`: its calls, the queue behind them, and its SQLite file."""
