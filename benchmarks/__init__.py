"""Timings, each beside a textbook baseline. Run one with: python -m benchmarks.NAME"""
