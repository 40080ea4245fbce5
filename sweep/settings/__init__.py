"""Each setting declared once, and the small parsers behind them."""
