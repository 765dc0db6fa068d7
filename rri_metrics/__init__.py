"""Evaluation metrics for rollouts."""
