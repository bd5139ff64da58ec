"""Imports from syndication feeds, news sitemaps and WordPress, which are also polled."""
