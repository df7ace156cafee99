"""The experts that a model blends, and the learners behind them."""
