"""Reports for the terminal and the browser: tables, plots, what their columns mean, and a methods paragraph."""
