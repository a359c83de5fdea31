"""`mirrorlab report`: `groups` finds training runs and pools those that differ only by seed, and `page` shows them."""
