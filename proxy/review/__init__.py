"""From a request to its results and decision. It knows neither HTTP nor the command line."""
