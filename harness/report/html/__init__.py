"""The HTML report: an index and a page per notebook, which work from disk and offline."""
