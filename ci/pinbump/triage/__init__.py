"""Comparing results with their baselines. Pure: values in, values out."""
