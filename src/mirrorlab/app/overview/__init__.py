"""The pipeline's report and summary, put together from every study's results."""
