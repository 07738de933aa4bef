"""What `scan` and `impact` find about objects, and the page that shows it."""
