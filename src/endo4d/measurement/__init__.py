"""Tracks, lengths, areas and strain, and the evidence behind them."""
